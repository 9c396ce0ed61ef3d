import { toInput } from "../../core/content.ts";
import type { ScheduledMessage } from "../../core/context.ts";
import { cloneAsJson } from "../../util/json.ts";
import { type ThreadLog, WRITE_CONFLICT } from "../log/thread-log.ts";

/** Returns the thread's scheduled messages, earliest first. */
export function listScheduledMessages(log: ThreadLog): ScheduledMessage[] {
  return [...(log.projection.scheduledMessages?.values() ?? [])]
    .sort((a, b) => a.dueAt - b.dueAt)
    .map(({ id, dueAt, prompt }) => ({ id, dueAt, message: toInput(cloneAsJson(prompt, "message")) }));
}

/** Sending and cancelling both append `unscheduled`, so only one of them succeeds. Resolves to whether this call did. */
export async function cancelScheduledMessage(log: ThreadLog, id: string): Promise<boolean> {
  for (;;) {
    const isScheduled = log.findScheduledMessage(id) !== undefined;
    if (isScheduled) log.appendThreadEvent({ type: "unscheduled", id });
    try {
      await log.flush();
      return isScheduled;
    } catch (error) {
      if (error !== WRITE_CONFLICT) throw error;
    }
  }
}
