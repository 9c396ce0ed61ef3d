import { createId } from "../../core/ids.ts";
import type { StoredSubscription, SubscriptionUpdate } from "../../store/subscriptions.ts";
import {
  clearRealTimer,
  getRealMonotonicTime,
  setRealTimeout,
  waitWithTimeout,
  yieldToEventLoop,
} from "../../util/timers.ts";
import type { RunRepository } from "../scheduling/run-repository.ts";
import { Delivery, LEASE_MS, type Lease, type OutboxSender } from "./delivery.ts";

/** Finds the subscriptions that other processes leased or scheduled before they died. */
const POLL_INTERVAL_MS = 1000;

const BATCH_SIZE = 100;

/** Further subscriptions stay due in the store. */
const MAX_ACTIVE_DELIVERIES = 1000;

/** How long aborted deliveries may take to release their leases at shutdown. */
const RELEASE_TIMEOUT_MS = 1000;

interface UpdateBatch {
  /** A delivery's later update includes the progress of its earlier one, and replaces it. */
  readonly updates: Map<Delivery, SubscriptionUpdate>;
  /** Resolves to the deliveries whose update was applied. */
  readonly result: Promise<Set<Delivery>>;
}

/**
 * Claims due subscriptions and delivers them. It is separate from the `WorkScheduler`, so that a slow receiver cannot
 * delay a timer, and so that only processes with a sender claim subscriptions.
 */
export class Outbox {
  readonly #repository: RunRepository;
  /** By subscription. */
  readonly #activeDeliveries = new Map<string, { readonly delivery: Delivery; readonly done: Promise<void> }>();
  #sender: OutboxSender | undefined;
  #currentClaim: Promise<void> | undefined;
  #shouldClaimAgain = false;
  #timer: NodeJS.Timeout | undefined;
  #pendingBatch: UpdateBatch | undefined;
  #lastWrite: Promise<unknown> = Promise.resolve();

  constructor(repository: RunRepository) {
    this.#repository = repository;
  }

  start(sender: OutboxSender): void {
    this.#sender = sender;
    this.claimDueSubscriptions();
  }

  /** Claims now, or again after the claim in progress. Does nothing without a sender. */
  claimDueSubscriptions(): void {
    if (!this.#sender) return;
    this.#shouldClaimAgain = true;
    this.#currentClaim ??= this.#claimRepeatedly();
  }

  /** Resolves once no subscription is due or being delivered. */
  async drain(): Promise<void> {
    do {
      await this.#waitForDeliveries();
      this.claimDueSubscriptions();
      await this.#currentClaim;
    } while (this.#activeDeliveries.size > 0);
  }

  /** Delivers for up to `graceMs`, and leaves what remains to the next process. */
  async stop(graceMs: number): Promise<void> {
    if (!this.#sender) return;
    await waitWithTimeout(graceMs, this.drain());
    this.#sender = undefined;
    clearRealTimer(this.#timer);
    for (const { delivery } of this.#activeDeliveries.values()) delivery.abort();
    await waitWithTimeout(RELEASE_TIMEOUT_MS, this.#waitForDeliveries());
  }

  async #waitForDeliveries(): Promise<void> {
    await Promise.all(this.#activeDeliveries.values().map(({ done }) => done));
  }

  async #claimRepeatedly(): Promise<void> {
    const { logger, getTime } = this.#repository.dependencies;
    let nextDueAt: number | undefined;
    do {
      // The wakes of one event-loop iteration share a claim.
      await yieldToEventLoop();
      this.#shouldClaimAgain = false;
      try {
        nextDueAt = await this.#claimBatch();
      } catch (err) {
        nextDueAt = undefined;
        logger.debug({ err }, "Could not claim due subscriptions");
      }
    } while (this.#shouldClaimAgain);
    this.#currentClaim = undefined;
    clearRealTimer(this.#timer);
    const delayMs = Math.max(Math.min((nextDueAt ?? Infinity) - getTime(), POLL_INTERVAL_MS), 0);
    if (this.#sender) this.#timer = setRealTimeout(() => this.claimDueSubscriptions(), delayMs).unref();
  }

  /** Returns the next due time. */
  async #claimBatch(): Promise<number | undefined> {
    const { store, getTime } = this.#repository.dependencies;
    const limit = Math.min(BATCH_SIZE, MAX_ACTIVE_DELIVERIES - this.#activeDeliveries.size);
    if (!this.#sender || limit === 0) return undefined;
    const lease = { id: createId(), startedAt: getRealMonotonicTime() };
    const claim = { now: getTime(), leaseId: lease.id, leaseMs: LEASE_MS, limit };
    const { subscriptions, nextDueAt } = await store.subscriptions.claim(claim);
    this.#shouldClaimAgain ||= subscriptions.length === limit;
    for (const subscription of subscriptions) this.#startDelivery(subscription, lease);
    return nextDueAt;
  }

  #startDelivery(subscription: StoredSubscription, lease: Lease): void {
    const sender = this.#sender;
    if (!sender) return;
    const key = JSON.stringify([subscription.principal, subscription.runId, subscription.id]);
    // This process can claim a subscription whose lease it has let expire.
    this.#activeDeliveries.get(key)?.delivery.abort();
    const dependencies = { repository: this.#repository, sender, writeUpdate: this.#writeUpdate };
    const delivery = new Delivery(dependencies, subscription, lease);
    const done = delivery.run().then(() => {
      if (this.#activeDeliveries.get(key)?.delivery === delivery) this.#activeDeliveries.delete(key);
      this.claimDueSubscriptions();
    });
    this.#activeDeliveries.set(key, { delivery, done });
  }

  /** Concurrent updates share a transaction, so that deliveries use at most one database connection for them. */
  readonly #writeUpdate = async (delivery: Delivery, update: SubscriptionUpdate): Promise<boolean> => {
    this.#pendingBatch ??= this.#createBatch();
    const { updates, result } = this.#pendingBatch;
    updates.set(delivery, update);
    return (await result).has(delivery);
  };

  #createBatch(): UpdateBatch {
    const { store, logger, getTime } = this.#repository.dependencies;
    const updates = new Map<Delivery, SubscriptionUpdate>();
    const result = this.#lastWrite.then(yieldToEventLoop).then(async () => {
      this.#pendingBatch = undefined;
      try {
        const results = await store.subscriptions.update([...updates.values()], getTime());
        return new Set(updates.keys().filter((_, index) => results[index]));
      } catch (err) {
        logger.debug({ err }, "Could not update subscriptions");
        return new Set<Delivery>();
      }
    });
    this.#lastWrite = result;
    return { updates, result };
  }
}
