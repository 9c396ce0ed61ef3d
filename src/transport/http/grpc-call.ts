import type { Http2ServerResponse } from "node:http2";
import { promisify } from "node:util";
import { gunzip, inflate } from "node:zlib";
import { setClampedTimeout } from "../../util/timers.ts";
import { endWithGrpcStatus, GRPC_CODES, GRPC_MEDIA_TYPE, type GrpcStatus, toGrpcStatus } from "./grpc-status.ts";
import { destroyOnWriteTimeout, isResponseDestroyed } from "./message.ts";
import { createPayloadTooLargeError, readBodyBytes } from "./request-body.ts";
import type { RequestContext } from "./request-context.ts";
import { discardRequestBody, type HttpError } from "./response.ts";

export interface GrpcStreamListener {
  /** Called when the buffer has drained after `sendMessage` returned false. */
  readonly onDrain: () => void;
  /** Called once when either side has ended the call, and never synchronously from one of its methods. */
  readonly onClose: () => void;
}

/** Each message has a prefix of one byte that says whether it is compressed, and four bytes of length. */
const PREFIX_BYTES = 5;
const OK_STATUS: GrpcStatus = { code: GRPC_CODES.OK, message: "" };
const DEADLINE_STATUS: GrpcStatus = { code: GRPC_CODES.DEADLINE_EXCEEDED, message: "The call's deadline has passed." };
const MS_BY_TIMEOUT_UNIT = { H: 3_600_000, M: 60_000, S: 1000, m: 1, u: 1e-3, n: 1e-6 };
const DECOMPRESSORS = new Map([
  ["gzip", promisify(gunzip)],
  ["deflate", promisify(inflate)],
]);
const ACCEPTED_ENCODINGS = ["identity", ...DECOMPRESSORS.keys()].join();

/**
 * The server's side of a gRPC call with one request message, for a request that passes `isGrpcRequest`. The server of
 * grpc-js takes whole connections, so it could share neither a connection nor the guard with the other protocols.
 */
export class GrpcCall {
  readonly #context: RequestContext;
  readonly #response: Http2ServerResponse;
  readonly #abortController = new AbortController();
  #isClosed: boolean;

  constructor(context: RequestContext) {
    this.#context = context;
    this.#response = context.response as Http2ServerResponse;
    this.#isClosed = isResponseDestroyed(context.response);
    this.#response.on("close", () => this.#abortCall());
    const timeout = context.getHeader("grpc-timeout");
    if (timeout !== undefined) this.#startDeadlineTimer(timeout);
  }

  /** Aborted if the client cancels the call, or if its deadline passes. */
  get signal(): AbortSignal {
    return this.#abortController.signal;
  }

  /** Resolves to `undefined` if the call has ended, as it does if the request is not one message within the limit. */
  async readMessage(): Promise<Buffer | undefined> {
    const { request, maxPayloadBytes } = this.#context;
    if (this.#isClosed) return undefined;
    const body = await new Promise<Buffer | HttpError | undefined>((resolve) =>
      readBodyBytes(request, PREFIX_BYTES + maxPayloadBytes, resolve),
    );
    if (body === undefined) return undefined;
    const result = Buffer.isBuffer(body) ? await this.#decodeFrame(body) : createTooLargeStatus(maxPayloadBytes);
    if (Buffer.isBuffer(result)) return this.#isClosed ? undefined : result;
    this.end(result);
    return undefined;
  }

  /** Returns false if the call has ended, or if the buffer is full and the caller should wait for `onDrain`. */
  sendMessage(message: Uint8Array): boolean {
    if (this.#isClosed) return false;
    if (!this.#response.headersSent) this.#sendHeaders();
    const frame = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
    frame.writeUInt8(0);
    frame.writeUInt32BE(message.length, 1);
    frame.set(message, PREFIX_BYTES);
    return this.#response.write(frame);
  }

  /** Starts a response of several messages. */
  openStream({ onDrain, onClose }: GrpcStreamListener): void {
    if (this.#isClosed) {
      process.nextTick(onClose);
      return;
    }
    this.#sendHeaders();
    this.#response.on("drain", onDrain).on("close", onClose);
  }

  /** Sends `status` after the buffered messages. Does nothing if the call has ended. */
  end(status: GrpcStatus = OK_STATUS): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    endWithGrpcStatus(this.#response, status);
    discardRequestBody(this.#context.request);
  }

  #sendHeaders(): void {
    this.#response.writeHead(200, { "content-type": GRPC_MEDIA_TYPE });
    destroyOnWriteTimeout(this.#response);
  }

  #abortCall(status?: GrpcStatus): void {
    if (this.#isClosed) return;
    if (status) this.end(status);
    this.#isClosed = true;
    this.#abortController.abort();
  }

  #startDeadlineTimer(timeout: string): void {
    const [, count, unit] = /^(\d{1,8})([HMSmun])$/.exec(timeout) ?? [];
    if (unit === undefined) {
      this.end({ code: GRPC_CODES.INTERNAL, message: "grpc-timeout must be 1 to 8 digits and a unit, such as 30S." });
      return;
    }
    const timeoutMs = Number(count) * MS_BY_TIMEOUT_UNIT[unit as keyof typeof MS_BY_TIMEOUT_UNIT];
    // A timer cannot be shorter than 1 ms, in which the operation would have started.
    if (timeoutMs < 1) {
      this.#abortCall(DEADLINE_STATUS);
      return;
    }
    const timer = setClampedTimeout(() => this.#abortCall(DEADLINE_STATUS), timeoutMs).unref();
    this.#response.on("close", () => clearTimeout(timer));
  }

  async #decodeFrame(body: Buffer): Promise<Buffer | GrpcStatus> {
    if (body.length < PREFIX_BYTES || body.readUInt32BE(1) !== body.length - PREFIX_BYTES || body.readUInt8() > 1) {
      return { code: GRPC_CODES.INTERNAL, message: "The request must be exactly one length-prefixed message." };
    }
    const message = body.subarray(PREFIX_BYTES);
    return body.readUInt8() === 0 ? message : this.#decompressMessage(message);
  }

  /** The codes are those of https://github.com/grpc/grpc/blob/master/doc/compression.md. */
  async #decompressMessage(message: Buffer): Promise<Buffer | GrpcStatus> {
    const { maxPayloadBytes } = this.#context;
    const encoding = this.#context.getHeader("grpc-encoding") ?? "identity";
    if (encoding === "identity") {
      return { code: GRPC_CODES.INTERNAL, message: "The message is compressed, but grpc-encoding names no algorithm." };
    }
    const decompress = DECOMPRESSORS.get(encoding);
    if (decompress === undefined) {
      if (!this.#isClosed) this.#response.setHeader("grpc-accept-encoding", ACCEPTED_ENCODINGS);
      return { code: GRPC_CODES.UNIMPLEMENTED, message: `grpc-encoding must be one of ${ACCEPTED_ENCODINGS}.` };
    }
    return decompress(message, { maxOutputLength: maxPayloadBytes }).catch(({ code }: NodeJS.ErrnoException) =>
      code === "ERR_BUFFER_TOO_LARGE"
        ? createTooLargeStatus(maxPayloadBytes)
        : { code: GRPC_CODES.INTERNAL, message: `The message is not valid ${encoding} data.` },
    );
  }
}

function createTooLargeStatus(maxPayloadBytes: number): GrpcStatus {
  const { status, message } = createPayloadTooLargeError(maxPayloadBytes);
  return toGrpcStatus(status, message);
}
