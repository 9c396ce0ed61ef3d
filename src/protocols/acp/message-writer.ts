/** The limit on unread output for one client. Only responses can reach it, since turns and replays pause earlier. */
export const MAX_QUEUED_BYTES = 64 * 2 ** 20;

/** Writes JSON-RPC messages to the client in order. A closed writer discards messages and reports no backpressure. */
export abstract class MessageWriter {
  #drainListeners: (() => void)[] | undefined;

  /** Queues `message`. Returns false on backpressure, in which case the caller should wait for `onDrain`. */
  abstract send(message: string): boolean;

  /** Sends the response to a request that was received with this writer. */
  sendResponse(response: string): void {
    this.send(response);
  }

  /** Calls `listener` once, when the backpressure ends or the writer closes. */
  onDrain(listener: () => void): void {
    this.#drainListeners ??= [];
    this.#drainListeners.push(listener);
  }

  protected notifyDrained(): void {
    const listeners = this.#drainListeners;
    if (!listeners) return;
    this.#drainListeners = undefined;
    for (const listener of listeners) listener();
  }
}

/** Passes responses to `onResponse` and all other messages to `onMessage`, with no backpressure. */
export class CallbackWriter extends MessageWriter {
  readonly #onMessage: (message: string) => void;
  readonly #onResponse: (response: string) => void;

  constructor(onMessage: (message: string) => void, onResponse = onMessage) {
    super();
    this.#onMessage = onMessage;
    this.#onResponse = onResponse;
  }

  send(message: string): boolean {
    this.#onMessage(message);
    return true;
  }

  override sendResponse(response: string): void {
    this.#onResponse(response);
  }
}
