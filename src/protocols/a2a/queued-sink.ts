import type { Payload } from "../../transport/a2a/wire.ts";
import type { A2AError } from "./errors.ts";
import type { TaskSink, TaskSinkListener } from "./task-sink.ts";

/**
 * Writes a task's events to a response with backpressure. One snapshot or log event can produce many events, so those
 * that do not fit in the response buffer are queued. They are serialized only when written, which avoids copying their
 * text. `Serialized` is the type of an event that the subclass has serialized in advance.
 */
export abstract class QueuedSink<Serialized = never> implements TaskSink {
  readonly #listener: TaskSinkListener;
  readonly #queue: { readonly data: Payload | Serialized; readonly eventId: string }[] = [];
  #isBufferFull = false;
  #isEnding = false;

  constructor(listener: TaskSinkListener) {
    this.#listener = listener;
  }

  send(data: Payload | Serialized, eventId: string): void {
    if (this.#isBufferFull) this.#queue.push({ data, eventId });
    else this.#isBufferFull = !this.writeEvent(data, eventId);
    if (this.#isBufferFull) this.#listener.onBackpressure();
  }

  end(error?: A2AError): void {
    if (error || this.#queue.length === 0) this.endResponse(error);
    else this.#isEnding = true;
  }

  /** Returns whether the response buffer has capacity for more. If not, call `flushQueue` once it has drained. */
  protected abstract writeEvent(data: Payload | Serialized, eventId: string): boolean;

  protected abstract endResponse(error: A2AError | undefined): void;

  protected flushQueue(): void {
    let writtenCount = 0;
    this.#isBufferFull = false;
    for (const { data, eventId } of this.#queue) {
      this.#isBufferFull = !this.writeEvent(data, eventId);
      writtenCount++;
      if (this.#isBufferFull) break;
    }
    this.#queue.splice(0, writtenCount);
    if (this.#isEnding) this.end();
    else if (!this.#isBufferFull) this.#listener.onDrain();
  }
}
