import { GraphportError } from "../../core/errors.ts";
import type { StoredWorkItem, WorkChanges } from "../../store/store.ts";
import { clearRealTimer, setRealTimeout, sleep, waitWithTimeout } from "../../util/timers.ts";
import type { RuntimeDependencies } from "../scheduling/dependencies.ts";

/** If a process dies while it handles an item, another claims the item after this long. */
const LEASE_MS = 3000;

/** Finds the items of other processes, in case those die before the items are due. */
const POLL_INTERVAL_MS = 1000;

/** While the run queue is full, due work of other processes' runs is left in the store for this long at a time. */
const BACKPRESSURE_DELAY_MS = 20;

const BATCH_SIZE = 256;

/** The next batch waits this long for the previous one, so that slow calls to other agents cannot hold up timers. */
const BATCH_TIMEOUT_MS = 50;

const MAX_ACTIVE_ITEMS = 8 * BATCH_SIZE;

export interface WorkHandler {
  handleItem(item: StoredWorkItem): Promise<WorkChanges | undefined>;
  prepareClaim(): Promise<void>;
}

/** Claims due work items from the store and handles them. An idle runtime makes one indexed read each second. */
export class WorkScheduler {
  readonly #dependencies: RuntimeDependencies;
  readonly #handler: WorkHandler;
  /** By thread and item id. An item is claimed again if its handler outlasts the lease. */
  readonly #activeItems = new Map<string, Promise<void>>();
  /** The items whose failure has been logged. They are retried after each lease. */
  readonly #failedItemKeys = new Set<string>();
  #currentClaim: Promise<void> | undefined;
  #shouldClaimAgain = false;
  #nextDueAt: number | undefined;
  #timer: NodeJS.Timeout | undefined;
  #timerDueAt = Infinity;
  #isStopped = false;

  constructor(dependencies: RuntimeDependencies, handler: WorkHandler) {
    this.#dependencies = dependencies;
    this.#handler = handler;
  }

  /** Called when this process has stored `changes`. */
  notifyStored({ put }: WorkChanges): void {
    const now = this.#dependencies.getTime();
    // A wait for an event is due at once if that event was buffered.
    for (const { dueAt, eventName } of put) this.#scheduleClaim(eventName === undefined ? dueAt : now);
  }

  /** Claims due items now, or again after the claim in progress. */
  claimDueItems(): void {
    if (this.#isStopped) return;
    this.#shouldClaimAgain = true;
    this.#currentClaim ??= this.#claimRepeatedly();
  }

  /** Resolves, once no item is due or being handled, to the time at which the next one is due. */
  async drain(): Promise<number | undefined> {
    do {
      await Promise.all(this.#activeItems.values());
      this.claimDueItems();
      await this.#currentClaim;
    } while (this.#activeItems.size > 0);
    return this.#nextDueAt;
  }

  /** Stops claiming. Resolves when the items in progress are handled. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    clearRealTimer(this.#timer);
    await this.#currentClaim;
    await Promise.all(this.#activeItems.values());
  }

  async #claimRepeatedly(): Promise<void> {
    const logError = (err: unknown): void => this.#dependencies.logger.debug({ err }, "Could not claim due work");
    do {
      await this.#handler.prepareClaim().catch(logError);
      await this.#waitForCapacity();
      if (this.#isStopped) break;
      this.#shouldClaimAgain = false;
      await this.#claimBatch().catch(logError);
    } while (this.#shouldClaimAgain && !this.#isStopped);
    this.#currentClaim = undefined;
    this.#scheduleClaim(this.#nextDueAt);
  }

  async #waitForCapacity(): Promise<void> {
    const activeItems = this.#activeItems;
    if (activeItems.size > BATCH_SIZE / 2) await waitWithTimeout(BATCH_TIMEOUT_MS, Promise.all(activeItems.values()));
    while (activeItems.size > MAX_ACTIVE_ITEMS - BATCH_SIZE) await sleep(BATCH_TIMEOUT_MS);
  }

  async #claimBatch(): Promise<void> {
    const { store, admission, limits, getTime } = this.#dependencies;
    const now = getTime();
    const isQueueFull = admission.queuedRunCount >= Math.max(limits.maxRuns / 2, BATCH_SIZE);
    const ownedOnly = isQueueFull || !admission.takesSharedWork;
    // If the claim fails, known work still keeps the process alive.
    this.#nextDueAt &&= now + POLL_INTERVAL_MS;
    const { items, nextDueAt } = await store.claimWork({ now, leaseMs: LEASE_MS, limit: BATCH_SIZE, ownedOnly });
    this.#nextDueAt = isQueueFull ? now + BACKPRESSURE_DELAY_MS : nextDueAt;
    this.#shouldClaimAgain ||= items.length === BATCH_SIZE;
    for (const item of items) {
      const key = JSON.stringify([item.principal, item.threadId, item.id]);
      if (!this.#activeItems.has(key)) this.#activeItems.set(key, this.#processItem(item, key));
    }
  }

  async #processItem(item: StoredWorkItem, key: string): Promise<void> {
    const { store, logger } = this.#dependencies;
    const { principal, threadId } = item;
    try {
      const changes = await Promise.try(() => this.#handler.handleItem(item));
      if (changes) await store.updateWork({ principal, threadId }, changes);
      if (changes) this.notifyStored(changes);
      this.#failedItemKeys.delete(key);
    } catch (err) {
      const isExpected = (err instanceof GraphportError && err.retryable) || this.#failedItemKeys.has(key);
      logger[isExpected ? "debug" : "error"]({ threadId, err }, "Could not handle scheduled work");
      if (!isExpected) this.#failedItemKeys.add(key);
    } finally {
      this.#activeItems.delete(key);
    }
  }

  /**
   * Like a timer in user code, scheduled work keeps the process alive. The poll for other processes' work does not, nor
   * does work that waits for the `clock` option to advance.
   */
  #scheduleClaim(dueAt: number | undefined): void {
    if (this.#isStopped) return;
    const now = this.#dependencies.getTime();
    const timerDueAt = Math.min(dueAt ?? Infinity, now + POLL_INTERVAL_MS);
    if (timerDueAt <= now) {
      this.claimDueItems();
      return;
    }
    if (timerDueAt < this.#timerDueAt) {
      clearRealTimer(this.#timer);
      this.#timerDueAt = timerDueAt;
      this.#timer = setRealTimeout(() => {
        this.#timerDueAt = Infinity;
        this.claimDueItems();
      }, timerDueAt - now).unref();
    }
    if (dueAt !== undefined && this.#dependencies.hasSystemClock) this.#timer?.ref();
  }
}
