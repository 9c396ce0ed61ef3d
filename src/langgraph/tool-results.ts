// Functions over the stored form of a history, which merge the tool results of runs that overlap in one thread.
import { CANCELLED_TOOL_RESULT, WAITING_TOOL_RESULT } from "../core/reply.ts";
import { isPlainObject, type Json, type JsonObject } from "../util/json.ts";
import { createPlaceholderFields, type Message } from "./messages.ts";

/** A run that resumes appends its results after the turns of later runs. This moves each to its placeholder. */
export function moveLateResults(history: readonly Json[]): Json[] {
  const mergedHistory: Json[] = [];
  const resultIndexes = new Map<string, number>();
  let openCallIds = new Set<string | undefined>();
  for (const item of history) {
    const { tool_call_id: callId, tool_calls: calls = [] } = getFields(item);
    if (callId === undefined) openCallIds = new Set(calls.map(({ id }) => id));
    const isLate = callId !== undefined && !openCallIds.delete(callId);
    const index = (isLate ? resultIndexes.get(callId) : undefined) ?? mergedHistory.length;
    mergedHistory[index] = item;
    if (callId !== undefined) resultIndexes.set(callId, index);
  }
  return mergedHistory;
}

/** Sets the placeholder results of `callIds` to waiting, while their run is paused, or else to cancelled. */
export function updatePlaceholders(history: readonly Json[], callIds: readonly string[], isWaiting: boolean): Json[] {
  return history.map((item) => {
    const fields = getFields(item);
    const isPlaceholder = fields.content === WAITING_TOOL_RESULT || fields.content === CANCELLED_TOOL_RESULT;
    if (!isPlaceholder || !callIds.includes(fields.tool_call_id ?? "")) return item;
    const result = { ...(fields as JsonObject), ...createPlaceholderFields(isWaiting) };
    return fields === item ? result : { ...(item as JsonObject), kwargs: result };
  });
}

/** A serialized LangChain message has its fields in `kwargs`. */
function getFields(item: Json): Message {
  return ((isPlainObject(item) && item.lc ? item.kwargs : item) ?? {}) as Message;
}
