import type { Payload } from "../../transport/a2a/wire.ts";
import type { EventStream } from "../../transport/http/index.ts";
import { type Call, serializeResult } from "./call.ts";
import type { A2AError } from "./errors.ts";
import { QueuedSink } from "./queued-sink.ts";
import type { TaskSinkListener, TextSender } from "./task-sink.ts";

/** Writes a task's events as server-sent events. */
export class SseWriter extends QueuedSink<string> {
  readonly #call: Call;
  readonly #stream: EventStream;

  constructor(call: Call, listener: TaskSinkListener) {
    super(listener);
    this.#call = call;
    this.#stream = call.context.openEventStream({ onDrain: () => this.flushQueue(), onClose: listener.onClose });
  }

  createTextSender(template: Payload): TextSender {
    const json = this.#serializePayload(template);
    const textIndex = json.lastIndexOf('""');
    const prefix = json.slice(0, textIndex);
    const suffix = json.slice(textIndex + '""'.length);
    return (text, eventId) => this.send(prefix + JSON.stringify(text) + suffix, eventId);
  }

  protected writeEvent(data: Payload | string, eventId: string): boolean {
    return this.#stream.send(typeof data === "string" ? data : this.#serializePayload(data), eventId);
  }

  protected endResponse(error: A2AError | undefined): void {
    if (error) this.#stream.endWithError(this.#call.serializeError(error));
    else this.#stream.end();
  }

  #serializePayload(payload: Payload): string {
    return serializeResult(this.#call, this.#call.codec.encodePayload(payload));
  }
}
