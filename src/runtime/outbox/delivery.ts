import { hash } from "node:crypto";
import type { Cursor } from "../../events/cursor.ts";
import type { StoredSubscription, SubscriptionUpdate } from "../../store/subscriptions.ts";
import { clearRealTimer, getRealMonotonicTime, setRealInterval } from "../../util/timers.ts";
import { Run } from "../run.ts";
import type { RunRepository } from "../scheduling/run-repository.ts";
import type { DeliveryProgress } from "./subscription.ts";

/** If a process dies during a delivery, another continues it after this long. */
export const LEASE_MS = 5000;

const RENEWAL_INTERVAL_MS = 1000;

/** A delivery stops once its lease is this old. It is checked at each renewal, so that happens before the expiry. */
const MAX_LEASE_AGE_MS = LEASE_MS - 1.5 * RENEWAL_INTERVAL_MS;

const MIN_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 5 * 60_000;

export interface OutboxMessage {
  /** The position in the run after this message. Absent if delivery cannot resume from there. */
  readonly cursor: Cursor | undefined;
  /** Rejects unless the receiver acknowledges. The error's message is logged, so it must not contain a credential. */
  send(signal: AbortSignal): Promise<void>;
}

/** A protocol's side of the outbox. */
export interface OutboxSender {
  /** A message that still fails after this long is dropped, together with those behind it. */
  readonly retryPeriodMs: number;
  /**
   * Yields the messages for the updates of `run` after `cursor`, or else for its current state. `run` has only persisted
   * events, and does not change. The same events must always give the same messages.
   */
  listMessages(run: Run, subscription: { data: string; cursor: Cursor | undefined }): AsyncIterable<OutboxMessage>;
}

export interface DeliveryDependencies {
  readonly repository: RunRepository;
  readonly sender: OutboxSender;
  /** Resolves to whether the lease was still held. The updates of one delivery are applied in order. */
  writeUpdate(delivery: Delivery, update: SubscriptionUpdate): Promise<boolean>;
}

export interface Lease {
  readonly id: string;
  /** The monotonic time before the claim. */
  readonly startedAt: number;
}

/** Sends the pending messages of one subscription in order, for as long as it holds that subscription's lease. */
export class Delivery {
  readonly #dependencies: DeliveryDependencies;
  readonly #subscription: StoredSubscription;
  readonly #leaseId: string;
  readonly #abortController = new AbortController();
  #leaseRenewedAt: number;
  #progress: DeliveryProgress = {};

  constructor(dependencies: DeliveryDependencies, subscription: StoredSubscription, lease: Lease) {
    this.#dependencies = dependencies;
    this.#subscription = subscription;
    this.#leaseId = lease.id;
    this.#leaseRenewedAt = lease.startedAt;
  }

  /** Sends messages until none is left or one fails, and then releases the lease. */
  async run(): Promise<void> {
    const renewalTimer = setRealInterval(() => void this.#renewLease(), RENEWAL_INTERVAL_MS).unref();
    let dueAt: number | undefined;
    try {
      this.#progress = JSON.parse(this.#subscription.progress);
      await this.#sendMessages();
    } catch (error) {
      dueAt = this.#abortController.signal.aborted ? this.#getTime() : this.#recordFailure(error as Error);
    }
    clearRealTimer(renewalTimer);
    await this.#writeProgress({ dueAt, keepsLease: false });
  }

  /** Cancels the message in flight, which is then sent again by the next delivery. */
  abort(): void {
    this.#abortController.abort();
  }

  async #sendMessages(): Promise<void> {
    const { signal } = this.#abortController;
    const run = await this.#loadPersistedRun();
    if (!run) return;
    const { cursor: storedCursor, sentCount = 0 } = this.#progress;
    // A database failover can truncate a log.
    const cursor = storedCursor !== undefined && run.hasCursor(storedCursor) ? storedCursor : undefined;
    let skipCount = cursor === undefined ? 0 : sentCount;
    let isProgressStored = true;
    for await (const message of this.#dependencies.sender.listMessages(run, { ...this.#subscription, cursor })) {
      if (skipCount > 0) {
        skipCount--;
        continue;
      }
      // After a crash, only the message in flight is repeated.
      if (!isProgressStored) await this.#renewLease();
      this.#abortIfLeaseIsOld();
      signal.throwIfAborted();
      await message.send(signal);
      const previous = this.#progress;
      this.#progress =
        message.cursor === undefined
          ? { cursor: previous.cursor, sentCount: (previous.sentCount ?? 0) + 1 }
          : { cursor: message.cursor };
      isProgressStored = false;
    }
    this.#progress = { ...this.#progress, failures: undefined };
  }

  /** Returns `undefined` if the run's thread was deleted. */
  async #loadPersistedRun(): Promise<Run | undefined> {
    const { repository } = this.#dependencies;
    const reference = await repository.findRun(this.#subscription.principal, this.#subscription.runId);
    if (!reference) return undefined;
    const { key, run, thread } = reference;
    if (!thread) return new Run(repository, reference);
    // `findRun` does not wait for this process's commit in flight, which may be the one that woke the subscription.
    if (repository.threads.isExclusive(thread)) await thread.log.refresh();
    return new Run(repository, { key, run: run.copyPersisted() });
  }

  /** Returns the time of the next attempt, or `undefined` if the retry period is over. */
  #recordFailure({ message: reason }: Error): number | undefined {
    const { repository, sender } = this.#dependencies;
    const { logger } = repository.dependencies;
    const { threadId, runId, data } = this.#subscription;
    const now = this.#getTime();
    const dataHash = hash("sha256", data, "base64");
    const previous = this.#progress.failures?.dataHash === dataHash ? this.#progress.failures : undefined;
    const failures = { count: (previous?.count ?? 0) + 1, firstAt: previous?.firstAt ?? now, dataHash };
    const fields = { threadId, runId, attemptCount: failures.count, reason };
    const deadline = failures.firstAt + sender.retryPeriodMs;
    if (now >= deadline) {
      logger.warn(fields, "Dropped the undelivered notifications of a run");
      // The receiver gets the run's whole state when the run next changes.
      this.#progress = {};
      return undefined;
    }
    logger[previous ? "debug" : "info"](fields, "Could not deliver a notification. It will be retried");
    this.#progress = { ...this.#progress, failures };
    const delayMs = Math.min(MIN_RETRY_DELAY_MS * 2 ** (failures.count - 1), MAX_RETRY_DELAY_MS);
    // Jitter spreads out the retries of subscriptions that failed together.
    return Math.min(now + Math.round(delayMs * (1 - Math.random() / 4)), deadline);
  }

  async #renewLease(): Promise<void> {
    this.#abortIfLeaseIsOld();
    const startedAt = getRealMonotonicTime();
    const isHeld = await this.#writeProgress({ dueAt: this.#getTime() + LEASE_MS, keepsLease: true });
    if (isHeld) this.#leaseRenewedAt = startedAt;
    else this.abort();
  }

  #abortIfLeaseIsOld(): void {
    if (getRealMonotonicTime() - this.#leaseRenewedAt > MAX_LEASE_AGE_MS) this.abort();
  }

  #writeProgress(schedule: Pick<SubscriptionUpdate, "dueAt" | "keepsLease">): Promise<boolean> {
    const { principal, threadId, runId, id } = this.#subscription;
    const progress = JSON.stringify(this.#progress);
    const update = { principal, threadId, runId, id, leaseId: this.#leaseId, progress, ...schedule };
    return this.#dependencies.writeUpdate(this, update);
  }

  #getTime(): number {
    return this.#dependencies.repository.dependencies.getTime();
  }
}
