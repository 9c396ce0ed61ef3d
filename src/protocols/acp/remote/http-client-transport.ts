import { createParser } from "eventsource-parser";
import { GraphportError } from "../../../core/errors.ts";
import { encodeError, type Id, parseMessage, type RpcMessage, toSingleLine } from "../../../transport/jsonrpc/index.ts";
import { createSessionNotAttachedError, failureToErrorObject, RESOURCE_NOT_FOUND } from "../errors.ts";
import { getSessionId } from "../params.ts";
import { type ClientTransport, MAX_RECEIVED_MESSAGE_SIZE, type MessageListener } from "./client-transport.ts";
import { CONNECTION_ID_HEADER, SESSION_ID_HEADER } from "./headers.ts";

/** The client side of Streamable HTTP, for an agent or a proxy that does not accept WebSocket upgrades. */
export class HttpClientTransport implements ClientTransport {
  readonly #url: URL;
  readonly #headers: Record<string, string>;
  /** `name=value` by name. A load balancer may use a cookie to route a connection's requests to one server. */
  readonly #cookies = new Map<string, string>();
  readonly #abortController = new AbortController();
  readonly #closeResolvers = Promise.withResolvers<string>();
  /** For each session whose stream is open or opening, a promise that resolves once its GET has a response. */
  readonly #sessionStreams = new Map<string, Promise<void>>();
  /** For each pending request from the agent, the session on whose stream it arrived. The response must name it. */
  readonly #sessionIdsByRequest = new Map<Id, string>();
  #connectionId: string | undefined;
  #listener: MessageListener = () => undefined;
  /** POSTs are serialized, so that a cancel cannot arrive before its prompt. */
  #lastPost: Promise<void> = Promise.resolve();

  constructor(url: URL, headers: Record<string, string>) {
    this.#url = url;
    this.#headers = headers;
  }

  get closed(): Promise<string> {
    return this.#closeResolvers.promise;
  }

  startReading(listener: MessageListener): void {
    this.#listener = listener;
  }

  send(text: string, message: RpcMessage): Promise<void> {
    this.#lastPost = this.#lastPost.then(() => this.#postMessage(text, message)).catch(this.#handleError);
    return this.#lastPost;
  }

  async close(): Promise<void> {
    await this.#lastPost;
    if (this.#connectionId !== undefined) await this.#sendRequest("DELETE").catch(this.#handleError);
  }

  destroy(): void {
    this.#abortController.abort();
  }

  /** `fetch` reports a network error as "fetch failed", with the details in `cause`. */
  readonly #handleError = (error: Error): void => {
    this.#closeResolvers.resolve(toSingleLine((error.cause as Error | undefined)?.message ?? error.message));
  };

  async #postMessage(text: string, message: RpcMessage): Promise<void> {
    const sessionId = this.#getSessionId(message);
    if (message.kind === "response") this.#sessionIdsByRequest.delete(message.id);
    if (sessionId !== undefined && this.#connectionId !== undefined) await this.#ensureSessionStream(sessionId);
    const response = await this.#sendRequest("POST", sessionId, text);
    const responseText = await response.text();
    const connectionId = response.headers.get(CONNECTION_ID_HEADER);
    if (connectionId !== null && this.#connectionId === undefined) {
      this.#connectionId = connectionId;
      await this.#openStream();
    }
    const { status } = response;
    const isFatal = status === 401 || status === 403 || (status === 404 && sessionId === undefined);
    if (isFatal) throw createStatusError(status);
    if (status === 200 && parseMessage(responseText).kind === "response") await this.#listener(responseText);
    else if (status !== 202) await this.#reportRejectedMessage(message, status);
  }

  /** Returns the value of the Acp-Session-Id header for `message`. */
  #getSessionId(message: RpcMessage): string | undefined {
    let sessionId: string | undefined;
    if (message.kind === "response") sessionId = this.#sessionIdsByRequest.get(message.id);
    else if ("params" in message) sessionId = getSessionId(message.params);
    // An id that is not a valid header value names no session. The agent rejects the message without the header.
    return sessionId !== undefined && /^[!-~]{1,1024}$/.test(sessionId) ? sessionId : undefined;
  }

  /** Passes the listener an error response for a message that the agent rejected with the HTTP `status`. */
  async #reportRejectedMessage(message: RpcMessage, status: number): Promise<void> {
    if (message.kind === "notification" || message.kind === "response" || message.id === undefined) return;
    const statusError =
      status === 404
        ? failureToErrorObject(createSessionNotAttachedError(), RESOURCE_NOT_FOUND)
        : failureToErrorObject(createStatusError(status));
    await this.#listener(encodeError(message.id, "error" in message ? message.error : statusError));
  }

  #ensureSessionStream(sessionId: string): Promise<void> {
    return this.#sessionStreams.getOrInsertComputed(sessionId, () =>
      this.#openStream(sessionId).catch(this.#handleError),
    );
  }

  /** Opens the stream of `sessionId`, or the connection stream, and reads it in the background. */
  async #openStream(sessionId?: string): Promise<void> {
    const { ok, status, body } = await this.#sendRequest("GET", sessionId);
    if (ok && body) {
      this.#readStream(body, sessionId).catch(this.#handleError);
      return;
    }
    await body?.cancel();
    if (status !== 404 || sessionId === undefined) throw createStatusError(status);
    // An unknown session has no stream. The error for a request that names it arrives on the connection stream.
    this.#sessionStreams.delete(sessionId);
  }

  async #readStream(body: ReadableStream<Uint8Array>, sessionId: string | undefined): Promise<void> {
    const receivedTexts: string[] = [];
    const parser = createParser({
      maxBufferSize: MAX_RECEIVED_MESSAGE_SIZE,
      onEvent: ({ data }) => receivedTexts.push(data),
      onError({ type }) {
        // The SSE specification says to ignore the other errors: an unknown field and an invalid `retry`.
        if (type !== "max-buffer-size-exceeded") return;
        throw new GraphportError("limit_exceeded", `an event exceeds ${MAX_RECEIVED_MESSAGE_SIZE} characters`);
      },
    });
    for await (const chunk of (body as ReadableStream<Uint8Array<ArrayBuffer>>).pipeThrough(new TextDecoderStream())) {
      parser.feed(chunk);
      for (const text of receivedTexts.splice(0)) await this.#receiveMessage(text, sessionId);
    }
    if (sessionId === undefined) this.#closeResolvers.resolve("the connection stream ended");
    else this.#sessionStreams.delete(sessionId);
  }

  #receiveMessage(text: string, streamSessionId: string | undefined): Promise<void> | undefined {
    const message = parseMessage(text);
    if (message.kind === "request" && streamSessionId !== undefined) {
      this.#sessionIdsByRequest.set(message.id, streamSessionId);
    }
    const newSessionId = message.kind === "response" ? getSessionId(message.result) : undefined;
    if (newSessionId !== undefined) void this.#ensureSessionStream(newSessionId);
    return this.#listener(text);
  }

  async #sendRequest(method: string, sessionId?: string, body?: string): Promise<Response> {
    const headers = new Headers(this.#headers);
    if (method === "GET") headers.set("accept", "text/event-stream");
    if (body !== undefined) headers.set("content-type", "application/json");
    if (this.#connectionId !== undefined) headers.set(CONNECTION_ID_HEADER, this.#connectionId);
    if (sessionId !== undefined) headers.set(SESSION_ID_HEADER, sessionId);
    if (this.#cookies.size > 0) headers.set("cookie", [...this.#cookies.values()].join("; "));
    const { signal } = this.#abortController;
    const response = await fetch(this.#url, { method, headers, body, redirect: "error", signal });
    for (const cookie of response.headers.getSetCookie()) {
      this.#cookies.set(cookie.replace(/=.*/, ""), cookie.replace(/;.*/, ""));
    }
    return response;
  }
}

function createStatusError(status: number): GraphportError {
  return new GraphportError("unavailable", `The agent responded with HTTP ${status}.`);
}
