import { isOpenStatus } from "../../core/run-status.ts";
import type { Cursor } from "../../events/cursor.ts";
import type { Run } from "../../runtime/index.ts";
import { isActiveState, type Message } from "../../transport/a2a/wire.ts";
import { A2AError } from "./errors.ts";
import { EMPTY_EVENT_ID, parseEventId } from "./event-id.ts";
import { buildDirectReply, TASK_STATES_BY_RUN_STATUS } from "./task.ts";
import type { TaskSinkFactory, TaskSinkListener } from "./task-sink.ts";
import { TaskStream } from "./task-stream.ts";

/** The result of a streaming operation. The binding calls it at once, and it writes its events to the sink. */
export type TaskEventSource = (openSink: TaskSinkFactory) => void;

/** A stream of one event has nothing to pause or to release. */
const SINGLE_EVENT_LISTENER: TaskSinkListener = { onBackpressure() {}, onDrain() {}, onClose() {} };

interface MessageStreamOptions {
  /** The cursor just after the message. Undefined if the call is a retry of a message that was already delivered. */
  readonly cursor: Cursor | undefined;
  readonly historyLength: number | undefined;
  readonly lastEventId: string | undefined;
}

/** Decides where each stream starts and whether it stays open, and tracks the open streams. */
export class TaskStreams {
  readonly #openStreams = new Set<TaskStream>();

  streamMessage(run: Run, { cursor, historyLength, lastEventId = "" }: MessageStreamOptions): TaskEventSource {
    // Only a retry can resume from `lastEventId`.
    const resumePosition = cursor === undefined ? parseEventId(run, lastEventId) : undefined;
    if (resumePosition) return this.#createSource(run, (stream) => stream.resumeFrom(resumePosition));
    const message = run.status === "completed" ? buildDirectReply(run, run.view()) : undefined;
    if (message) return createMessageSource(message);
    return this.#createSource(run, (stream) => {
      const startCursor = cursor ?? run.cursor;
      const status = stream.sendSnapshot(startCursor, historyLength);
      if (isActiveState(TASK_STATES_BY_RUN_STATUS[status])) stream.sendUpdatesAfter(startCursor);
      else stream.end();
    });
  }

  /** With `lastEventId`, sends the missed events, or a snapshot if the id is invalid, even if the task has ended. */
  subscribeToTask(run: Run, lastEventId: string | undefined): TaskEventSource {
    const resumePosition = parseEventId(run, lastEventId ?? "");
    if (resumePosition) return this.#createSource(run, (stream) => stream.resumeFrom(resumePosition));
    if (!isOpenStatus(run.status) && lastEventId === undefined) {
      const message = `Cannot subscribe to task "${run.id}": it has ended. Get the task instead.`;
      throw new A2AError("UNSUPPORTED_OPERATION", message);
    }
    return this.#createSource(run, (stream) => {
      const startCursor = run.cursor;
      const status = stream.sendSnapshot(startCursor);
      // A subscription to a paused task stays open until the task pauses again or ends.
      if (isOpenStatus(status)) stream.sendUpdatesAfter(startCursor);
      else stream.end();
    });
  }

  /** Ends every open stream with an UNAVAILABLE error. */
  close(): void {
    const error = new A2AError("UNAVAILABLE", "The server is shutting down. Subscribe to the task again to resume.");
    for (const stream of this.#openStreams) stream.end(error);
  }

  #createSource(run: Run, sendEvents: (stream: TaskStream) => void): TaskEventSource {
    return (openSink) => {
      const stream = new TaskStream(run, openSink, () => this.#openStreams.delete(stream));
      this.#openStreams.add(stream);
      sendEvents(stream);
    };
  }
}

function createMessageSource(message: Message): TaskEventSource {
  return (openSink) => {
    const sink = openSink(SINGLE_EVENT_LISTENER);
    sink.send({ message }, EMPTY_EVENT_ID);
    sink.end();
  };
}
