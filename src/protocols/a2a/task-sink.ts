import type { Payload } from "../../transport/a2a/wire.ts";
import type { A2AError } from "./errors.ts";

/** Sends the payload that has `text` as its last string value. */
export type TextSender = (text: string, eventId: string) => void;

/** The binding's side of a `TaskStream`: one streaming response. */
export interface TaskSink {
  /**
   * Must accept every payload, even after `onBackpressure`, because one snapshot or log event can produce several.
   * A client can resume after `eventId`, unless it is empty.
   */
  send(payload: Payload, eventId: string): void;
  /** An optional fast path for reply chunks. The last string value of `template` is empty, and stands for the text. */
  createTextSender?(template: Payload): TextSender;
  /** With `error`, ends the response immediately. Otherwise ends it after the payloads that were sent. */
  end(error?: A2AError): void;
}

export interface TaskSinkListener {
  /** The response buffer is full. The stream pauses until `onDrain`. */
  readonly onBackpressure: () => void;
  readonly onDrain: () => void;
  /** The response has ended, or its client has disconnected. */
  readonly onClose: () => void;
}

/** Starts the response. */
export type TaskSinkFactory = (listener: TaskSinkListener) => TaskSink;
