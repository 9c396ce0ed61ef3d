export interface RunKey {
  readonly principal: string;
  readonly threadId: string;
  readonly runId: string;
}

/** A durable subscription to a run. It is stored beside the log, outlives its run, and is deleted with its thread. */
export interface SubscriptionKey extends RunKey {
  /** Unique in its run, and at most 256 characters long. */
  readonly id: string;
}

export interface NewSubscription extends Pick<SubscriptionKey, "runId" | "id"> {
  /** Opaque JSON text. It may contain credentials. */
  readonly data: string;
  /** Opaque JSON text, which only the holder of a lease changes. */
  readonly progress: string;
}

export type StoredSubscription = NewSubscription & RunKey;

export interface SubscriptionChanges {
  readonly now: number;
  /** Subscriptions to runs that the commit creates. They are due at `now`. */
  readonly insert: readonly NewSubscription[];
  /** Wakes the subscriptions to these runs. An idle one becomes due at `now`, and any other keeps its due time. */
  readonly wakeRunIds: readonly string[];
}

export interface SubscriptionClaim {
  readonly now: number;
  readonly leaseId: string;
  readonly leaseMs: number;
  readonly limit: number;
}

export interface SubscriptionUpdate extends SubscriptionKey {
  readonly leaseId: string;
  readonly progress: string;
  /** If absent, the subscription becomes idle, or due now if it was woken after it was claimed. */
  readonly dueAt?: number;
  /** If true, the lease is extended to `dueAt`. Otherwise it ends. */
  readonly keepsLease: boolean;
}

export type SubscriptionPutResult = "stored" | "full" | "missing";

/** The subscriptions of one connection's agent. Making one due calls other connections' `onWorkDue`. */
export interface SubscriptionStore {
  /**
   * Inserts a subscription that is due at `now`, unless its run has `maxCount` or its thread is missing. An existing
   * one keeps its `progress`. If its `data` changes, it is due at `now`, or its lease is revoked and it is due at that
   * lease's expiry.
   */
  put(subscription: StoredSubscription, options: { now: number; maxCount: number }): Promise<SubscriptionPutResult>;
  /** Lists the subscriptions to a run, oldest first. */
  list(run: RunKey): Promise<StoredSubscription[]>;
  delete(key: SubscriptionKey): Promise<void>;
  /**
   * Leases the subscriptions that have been due the longest, which makes them due again after `leaseMs`. `nextDueAt` is
   * the earliest due time after `now` of any other. If nothing is due, this writes nothing.
   */
  claim(claim: SubscriptionClaim): Promise<{ subscriptions: StoredSubscription[]; nextDueAt: number | undefined }>;
  /**
   * Applies updates to different subscriptions. The result is `false` for one that is deleted or does not have the lease
   * `leaseId`. Like a claim, this is not synced, so a power failure can undo it.
   */
  update(updates: readonly SubscriptionUpdate[], now: number): Promise<boolean[]>;
}

/** A subscription as an SQL store selects it. The id is JSON text, which preserves lone surrogates. */
export type SubscriptionRow = Omit<StoredSubscription, "id"> & { readonly idJson: string };

export function toStoredSubscription(row: SubscriptionRow): StoredSubscription {
  const { principal, threadId, runId, idJson, data, progress } = row;
  return { principal, threadId, runId, id: JSON.parse(idJson), data, progress };
}
