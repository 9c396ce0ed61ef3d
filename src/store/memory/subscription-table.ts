import type { ThreadKey } from "../store.ts";
import type {
  RunKey,
  StoredSubscription,
  SubscriptionChanges,
  SubscriptionClaim,
  SubscriptionKey,
  SubscriptionUpdate,
} from "../subscriptions.ts";
import { ThreadMap } from "../thread-map.ts";
import { SortedList } from "./sorted-list.ts";

interface SubscriptionRecord {
  /** Replaced on each change, since callers receive it. */
  subscription: StoredSubscription;
  readonly insertionOrder: number;
  /** `Infinity` while the subscription is idle. */
  dueAt: number;
  leaseId: string | undefined;
  /** Whether its run has changed since it was last claimed. */
  isWoken: boolean;
}

/** One agent's subscriptions. `SubscriptionStore` describes the methods. */
export class SubscriptionTable {
  /** By thread, then by run id, then by subscription id. */
  readonly #records = new ThreadMap<Map<string, Map<string, SubscriptionRecord>>>();
  readonly #scheduled = new SortedList<SubscriptionRecord>(
    (a, b) => a.dueAt - b.dueAt || a.insertionOrder - b.insertionOrder,
  );
  #insertionCount = 0;

  applyChanges({ principal, threadId }: ThreadKey, { now, insert, wakeRunIds }: SubscriptionChanges): void {
    for (const subscription of insert) this.#insertSubscription({ principal, threadId, ...subscription }, now);
    for (const runId of wakeRunIds) {
      for (const record of this.#findRunRecords({ principal, threadId, runId })?.values() ?? []) {
        record.isWoken = true;
        if (record.dueAt === Infinity) this.#setDueTime(record, now);
      }
    }
  }

  put(subscription: StoredSubscription, { now, maxCount }: { now: number; maxCount: number }): "stored" | "full" {
    const records = this.#findRunRecords(subscription);
    const record = records?.get(subscription.id);
    if (!record) {
      if ((records?.size ?? 0) >= maxCount) return "full";
      this.#insertSubscription(subscription, now);
    } else if (record.subscription.data !== subscription.data) {
      record.subscription = { ...record.subscription, data: subscription.data };
      if (record.leaseId === undefined) this.#setDueTime(record, now);
      record.leaseId = undefined;
    }
    return "stored";
  }

  list(run: RunKey): StoredSubscription[] {
    return Array.from(this.#findRunRecords(run)?.values() ?? [], ({ subscription }) => subscription);
  }

  delete(key: SubscriptionKey): void {
    const records = this.#findRunRecords(key);
    const record = records?.get(key.id);
    if (record) this.#setDueTime(record, Infinity);
    records?.delete(key.id);
  }

  deleteThread(thread: ThreadKey): void {
    const recordsByRunId = this.#records.get(thread);
    if (!recordsByRunId) return;
    for (const records of recordsByRunId.values()) {
      for (const record of records.values()) this.#setDueTime(record, Infinity);
    }
    this.#records.delete(thread);
  }

  claim({ now, leaseId, leaseMs, limit }: SubscriptionClaim): {
    subscriptions: StoredSubscription[];
    nextDueAt: number | undefined;
  } {
    const isDue = (record: SubscriptionRecord): boolean => record.dueAt <= now;
    const [next] = this.#scheduled.iterateAfterPrefix(isDue);
    const records = this.#scheduled.iteratePrefix(isDue).take(limit).toArray();
    for (const record of records) {
      record.leaseId = leaseId;
      record.isWoken = false;
      this.#setDueTime(record, now + leaseMs);
    }
    return { subscriptions: records.map(({ subscription }) => subscription), nextDueAt: next?.dueAt };
  }

  update(update: SubscriptionUpdate, now: number): boolean {
    const record = this.#findRunRecords(update)?.get(update.id);
    if (record?.leaseId !== update.leaseId) return false;
    record.subscription = { ...record.subscription, progress: update.progress };
    if (!update.keepsLease) record.leaseId = undefined;
    this.#setDueTime(record, update.dueAt ?? (record.isWoken ? now : Infinity));
    return true;
  }

  #insertSubscription(subscription: StoredSubscription, now: number): void {
    const insertionOrder = this.#insertionCount++;
    const record = { subscription, insertionOrder, dueAt: now, leaseId: undefined, isWoken: false };
    const recordsByRunId = this.#records.get(subscription) ?? new Map<string, Map<string, SubscriptionRecord>>();
    this.#records.set(subscription, recordsByRunId);
    recordsByRunId.getOrInsertComputed(subscription.runId, () => new Map()).set(subscription.id, record);
    this.#scheduled.add(record);
  }

  #findRunRecords(run: RunKey): Map<string, SubscriptionRecord> | undefined {
    return this.#records.get(run)?.get(run.runId);
  }

  #setDueTime(record: SubscriptionRecord, dueAt: number): void {
    if (record.dueAt !== Infinity) this.#scheduled.delete(record);
    record.dueAt = dueAt;
    if (dueAt !== Infinity) this.#scheduled.add(record);
  }
}
