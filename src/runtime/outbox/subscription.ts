import { GraphportError } from "../../core/errors.ts";
import { type Cursor, formatCursor, getPosition, START_CURSOR } from "../../events/cursor.ts";
import type { NewSubscription } from "../../store/subscriptions.ts";
import type { RunLog } from "../log/run-log.ts";
import type { ThreadLog } from "../log/thread-log.ts";
import type { RunReference, RunRepository } from "../scheduling/run-repository.ts";

const MAX_SUBSCRIPTIONS_PER_RUN = 10;

/** A durable subscription to a run. The outbox delivers the run's updates for it, also after a restart. */
export interface Subscription {
  /** Unique in its run, and at most 256 characters long. */
  readonly id: string;
  /** JSON text for the `OutboxSender`. It is stored beside the log and never logged, so it may contain credentials. */
  readonly data: string;
}

/** The stored state of a subscription's delivery. */
export interface DeliveryProgress {
  /** The receiver has the run up to this cursor. If absent, it needs the run's whole current state. */
  readonly cursor?: Cursor;
  /** The number of messages after `cursor` that the receiver has also acknowledged. */
  readonly sentCount?: number;
  /** The consecutive failures to deliver the next message. They count only for the `data` with this hash. */
  readonly failures?: { readonly count: number; readonly firstAt: number; readonly dataHash: string };
}

/** Stores `subscription` in the commit that creates `run`, with a cursor at the run's start. */
export function subscribeToNewRun(log: ThreadLog, run: RunLog, subscription: Subscription): void {
  markSubscribed(log);
  run.initialSubscription = toNewSubscription(run, subscription, START_CURSOR);
}

/** Adds a subscription, or replaces the `data` of one. A new subscription to an ended run receives its final state. */
export async function putSubscription(
  repository: RunRepository,
  { key, run }: RunReference,
  subscription: Subscription,
): Promise<void> {
  const { store, getTime } = repository.dependencies;
  const isOpen = run.isOpen || !run.isStatusPersisted;
  const cursor = isOpen ? formatCursor(getPosition(run, run.persistedCount)) : undefined;
  // The subscription starts due, so it misses no commit that is made before it is stored.
  if (isOpen) {
    await repository.threads.runCommand(key, async ({ log }) => {
      if (log.projection.metadata?.hasSubscriptions) return;
      markSubscribed(log);
      await log.flush();
    });
  }
  const result = await store.subscriptions.put(
    { ...key, ...toNewSubscription(run, subscription, cursor) },
    { now: getTime(), maxCount: MAX_SUBSCRIPTIONS_PER_RUN },
  );
  if (result === "missing") throw new GraphportError("not_found", `The thread of run "${run.id}" was deleted.`);
  if (result === "full") {
    const message = `Run "${run.id}" already has ${MAX_SUBSCRIPTIONS_PER_RUN} subscriptions, which is the limit.`;
    throw new GraphportError("limit_exceeded", message);
  }
}

function markSubscribed(log: ThreadLog): void {
  if (log.metadata && !log.metadata.hasSubscriptions) log.appendThreadEvent({ type: "subscribed" });
}

function toNewSubscription(run: RunLog, { id, data }: Subscription, cursor: Cursor | undefined): NewSubscription {
  return { runId: run.id, id, data, progress: JSON.stringify({ cursor } satisfies DeliveryProgress) };
}
