import { GraphportError } from "../core/errors.ts";
import { isPlainObject } from "../util/json.ts";
import type { RunEvent, ThreadEvent } from "./events.ts";

/** The events of one commit. */
export interface Batch {
  readonly thread: readonly ThreadEvent[];
  readonly runs: readonly (readonly [runId: string, events: readonly RunEvent[]])[];
}

/** The first item of a commit's body. Bodies of formats 1 and 2 lack it, and store migrations do not rewrite them. */
const FORMAT = 3;

const FORMAT_2_FIELD_NAMES = Object.entries({
  within: "stepKey",
  heard: "persistedEventCount",
  salvage: "recoveryUpdate",
});

export function encodeBatch({ thread, runs }: Batch): string {
  return JSON.stringify([FORMAT, thread, ...runs]);
}

export function decodeBatch(threadId: string, { seq, body }: { readonly seq: number; readonly body: string }): Batch {
  try {
    const items = JSON.parse(body);
    const isCurrentFormat = items[0] === FORMAT;
    const [thread, ...runs] = isCurrentFormat ? items.slice(1) : items;
    if (isEventList(thread) && runs.every(([id, events]: unknown[]) => typeof id === "string" && isEventList(events))) {
      if (!isCurrentFormat) for (const [, events] of runs) events.forEach(upgradeFormat2Event);
      return { thread, runs };
    }
  } catch {
    // Reported below, like any other body that is not a batch.
  }
  throw createDamagedCommitError(threadId, seq);
}

export function createDamagedCommitError(threadId: string, seq: number): GraphportError {
  return new GraphportError("store_damaged", `Record ${seq} of the thread ${threadId} is damaged or missing.`);
}

function isEventList(events: unknown): boolean {
  return Array.isArray(events) && events.every((event) => typeof event?.type === "string");
}

function upgradeFormat2Event(event: Record<string, unknown>): void {
  for (const [storedName, name] of FORMAT_2_FIELD_NAMES) {
    if (event[storedName] === undefined) continue;
    event[name] = event[storedName];
    delete event[storedName];
  }
  if (event.type === "accepted") event.hasUnscopedKeys = true;
  // These formats stored the arguments of `ctx` unchecked.
  if (event.type === "usage" && !isPlainObject(event.usage)) event.usage = { inputTokens: 0, outputTokens: 0 };
  if (event.type === "plan") event.entries = Array.isArray(event.entries) ? event.entries.filter(isPlainObject) : [];
  if (event.type === "tool" && !isPlainObject(event.card)) event.card = {};
}
