import type { EventStream, RequestContext } from "../../../transport/http/index.ts";
import { HIGH_WATER_MARK } from "../../../util/write-buffer.ts";
import { MessageWriter } from "../message-writer.ts";

interface SseChannelOptions {
  /** `undefined` for the channel of the connection itself. */
  readonly sessionId: string | undefined;
  readonly hasActiveTurn: () => boolean;
  /** Called when the number of queued characters changes by `lengthDelta`. */
  readonly onQueueChange: (lengthDelta: number) => void;
  readonly onStreamClosed: (channel: SseChannel) => void;
}

/**
 * The outgoing messages of one Streamable HTTP connection or of one of its sessions. They are queued while the client
 * has no event stream open for the channel, or while that stream applies backpressure.
 */
export class SseChannel extends MessageWriter {
  /** The time since the latest request, or since a stream was opened or ended. */
  unusedMs = 0;
  /** How long the queue has been full with no stream to read it. */
  stalledMs = 0;
  readonly #options: SseChannelOptions;
  #stream: EventStream | undefined;
  /** Whether messages bypass the queue and are written directly to the stream. */
  #isFlowing = false;
  #queue: string[] = [];
  #queuedLength = 0;
  #pendingRequestCount = 0;
  #isClosed = false;

  constructor(options: SseChannelOptions) {
    super();
    this.#options = options;
  }

  get sessionId(): string | undefined {
    return this.#options.sessionId;
  }

  get hasStream(): boolean {
    return this.#stream !== undefined;
  }

  /** Whether the stream can be ended without failing a request or losing a message. */
  get isIdle(): boolean {
    return this.#pendingRequestCount === 0 && this.#queue.length === 0 && !this.#options.hasActiveTurn();
  }

  advanceTime(elapsedMs: number): void {
    this.unusedMs += elapsedMs;
    if (this.#isQueueFull && !this.hasStream) this.stalledMs += elapsedMs;
  }

  /** Counts a request as pending until its response is sent through this channel. */
  addPendingRequest(): void {
    this.#pendingRequestCount++;
    this.unusedMs = 0;
  }

  override sendResponse(response: string): void {
    this.#pendingRequestCount--;
    this.send(response);
  }

  send(message: string): boolean {
    if (this.#isClosed) return true;
    if (this.#isFlowing && this.#stream?.isClosed === false) {
      this.#isFlowing = this.#stream.send(message);
      return this.#isFlowing;
    }
    this.#queue.push(message);
    this.#queuedLength += message.length;
    // This closes the channel if the connection's queue limit is exceeded.
    this.#options.onQueueChange(message.length);
    return this.#isClosed || !this.#isQueueFull;
  }

  /** Responds to a GET with this channel's event stream, and ends the previous stream if there is one. */
  openStream(context: RequestContext): void {
    this.#stream?.end();
    const stream: EventStream = context.openEventStream({
      onDrain: () => {
        if (this.#stream === stream) this.#flushQueue(stream);
      },
      onClose: () => {
        if (this.#stream === stream) this.endStream();
      },
    });
    this.#stream = stream;
    this.unusedMs = 0;
    if (!stream.isClosed) this.#flushQueue(stream);
  }

  /** Ends the stream gracefully. The client may open another. */
  endStream(): void {
    this.#stream?.end();
    this.#stream = undefined;
    this.unusedMs = 0;
    this.#options.onStreamClosed(this);
  }

  /** Ends the stream, and discards the queued messages and all later ones. */
  close(): void {
    this.#isClosed = true;
    this.endStream();
    this.#takeQueue();
    this.notifyDrained();
  }

  get #isQueueFull(): boolean {
    return this.#queuedLength >= HIGH_WATER_MARK;
  }

  /** Messages that follow backpressure from `stream` are queued again. */
  #flushQueue(stream: EventStream): void {
    this.#isFlowing = true;
    this.stalledMs = 0;
    for (const message of this.#takeQueue()) {
      if (this.#stream === stream) this.send(message);
    }
    if (this.#isFlowing) this.notifyDrained();
  }

  #takeQueue(): string[] {
    const queue = this.#queue;
    this.#options.onQueueChange(-this.#queuedLength);
    this.#queue = [];
    this.#queuedLength = 0;
    return queue;
  }
}
