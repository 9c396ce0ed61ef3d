// An SSE event id is a run prefix, a cursor into the run's log, and optionally REPLY_CLOSED_SUFFIX.
import type { Cursor } from "../../events/cursor.ts";
import type { Run } from "../../runtime/index.ts";

/** The reply's `lastChunk` update has no log event, so its id is the previous event's id plus this suffix. */
export const REPLY_CLOSED_SUFFIX = "-closed";

/** The id of an event from which a stream cannot resume. In SSE, an empty id resets the client's last event id. */
export const EMPTY_EVENT_ID = "";

/** A parsed `Last-Event-ID`. */
export interface ResumePosition {
  readonly cursor: Cursor;
  /** Whether the client has received the reply's `lastChunk` update. */
  readonly isReplyClosed: boolean;
}

/** Most cursors are valid in many runs. The prefix lets `parseEventId` reject an id from another run. */
export function getEventIdPrefix(run: Run): string {
  return `${run.id.slice(-6)}.`;
}

/** Returns `undefined` if `eventId` is malformed, belongs to another run, or has a cursor that is not in the log. */
export function parseEventId(run: Run, eventId: string): ResumePosition | undefined {
  const prefix = getEventIdPrefix(run);
  if (!eventId.startsWith(prefix)) return undefined;
  const isReplyClosed = eventId.endsWith(REPLY_CLOSED_SUFFIX);
  const cursor = eventId.slice(prefix.length, isReplyClosed ? -REPLY_CLOSED_SUFFIX.length : undefined);
  return run.hasCursor(cursor) ? { cursor, isReplyClosed } : undefined;
}
