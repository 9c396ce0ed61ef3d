import { GraphportError } from "../../core/errors.ts";
import { isLifecycleEvent } from "../../events/events.ts";
import type { ThreadKey } from "../../store/store.ts";
import { ThreadMap } from "../../store/thread-map.ts";
import { clearRealTimer, setRealInterval } from "../../util/timers.ts";
import type { RunLog } from "../log/run-log.ts";
import type { RuntimeDependencies } from "./dependencies.ts";
import type { RunJob } from "./dispatch.ts";
import type { ThreadCache } from "./thread-cache.ts";
import type { ThreadScheduler } from "./thread-scheduler.ts";

const SWEEP_INTERVAL_MS = 1000;

/** With a dispatcher, a waiting run is enqueued again once in this many sweeps, in case its job was lost. */
const SWEEPS_PER_ENQUEUE = 8;

/** After a failure, a thread is skipped for twice as many sweeps each time, up to this many. */
const MAX_SKIPPED_SWEEPS = 60;

/** Recovers the runs of `thread` that have no live owner. Unless `shouldResume` is set, only interactive ones. */
export async function recoverOrphanedRuns(thread: ThreadScheduler, shouldResume: boolean): Promise<void> {
  const { store, admission, jobQueue } = thread.dependencies;
  const { log } = thread;
  const deadOwnerIds = new Set<string>();
  for (const ownerId of new Set(log.projection.openRuns.values().map((run) => run.ownerId))) {
    if (ownerId !== undefined && !(await store.isOwnerAlive(ownerId))) deadOwnerIds.add(ownerId);
  }
  const isOrphaned = ({ ownerId, status }: RunLog): boolean =>
    ownerId === undefined ? status === "submitted" && !jobQueue : deadOwnerIds.has(ownerId);
  for (const run of [...log.projection.openRuns.values()].filter(isOrphaned)) {
    if (!run.acceptedEvent.interactive) {
      if (!shouldResume || admission.isClosing) continue;
      thread.assertUpgradable();
    }
    thread.applyTrigger(run, { type: "recover" });
  }
  await log.flush();
  thread.dispatchNextRun(true);
}

/** Takes over runs: those of dead processes, which it finds by a periodic sweep, and those that the dispatcher sends. */
export class Recovery {
  readonly #dependencies: RuntimeDependencies;
  readonly #threads: ThreadCache;
  readonly #sweepTimer: NodeJS.Timeout;
  /** Threads whose recovery failed with an error that is not retryable. */
  readonly #failedThreads = new ThreadMap<{ readonly skippedSweepCount: number; readonly nextSweep: number }>();
  #sweepNumber = 0;
  /** With a dispatcher: the number of consecutive sweeps that have listed each thread. */
  #sweepCounts = new ThreadMap<number>();
  #currentSweep: Promise<void> | undefined;

  constructor(dependencies: RuntimeDependencies, threads: ThreadCache) {
    this.#dependencies = dependencies;
    this.#threads = threads;
    this.#sweepTimer = setRealInterval(() => this.sweep(), SWEEP_INTERVAL_MS).unref();
  }

  sweep(): Promise<void> {
    this.#currentSweep ??= this.#recoverThreads()
      .catch((err) => this.#dependencies.logger.debug({ err }, "Could not list the runs to recover"))
      .finally(() => {
        this.#currentSweep = undefined;
      });
    return this.#currentSweep;
  }

  /** Implements `JobProcessor`. If the lease's previous holder is still alive, its next commit conflicts. */
  async processJob({ principal, threadId, runId, eventIndex }: RunJob, lease: string): Promise<boolean> {
    const { store, admission } = this.#dependencies;
    if (admission.isClosing) return false;
    return this.#threads.runCommand({ principal, threadId }, async (thread) => {
      const run = thread.log.projection.openRuns.get(runId);
      if (!run || isStaleJob(run, eventIndex) || isOwnedUnderOtherLease(run, lease)) return true;
      if (admission.isClosing) return false;
      if (run.ownerId !== store.owner) {
        thread.assertUpgradable();
        thread.applyTrigger(run, { type: "recover", lease });
        await thread.log.flush(run);
      }
      await run.waitUntilReleased(store.owner);
      return true;
    });
  }

  async stop(): Promise<void> {
    clearRealTimer(this.#sweepTimer);
    await this.#currentSweep;
  }

  async #recoverThreads(): Promise<void> {
    const { store, jobQueue } = this.#dependencies;
    this.#threads.evictIdleThreads();
    this.#threads.refreshStaleThreads();
    this.#sweepNumber++;
    const isDue = (key: ThreadKey): boolean => (this.#failedThreads.get(key)?.nextSweep ?? 0) <= this.#sweepNumber;
    const keys = (await store.listOrphanedThreads()).filter(isDue);
    await Promise.all((jobQueue ? this.#selectOverdueThreads(keys) : keys).map((key) => this.#recoverThread(key)));
  }

  async #recoverThread(key: ThreadKey): Promise<void> {
    try {
      await this.#threads.runCommand(key, async (thread) => {
        await thread.log.refresh();
        const { admission, store } = this.#dependencies;
        // An orphaned run, such as a scheduled message's, would block the thread of an editor that has no server.
        const isAttached = thread.log.metadata?.attachedOwnerId === store.owner;
        await recoverOrphanedRuns(thread, admission.takesSharedWork || isAttached);
      });
      this.#failedThreads.delete(key);
    } catch (err) {
      if (err instanceof GraphportError && err.retryable) return;
      const previous = this.#failedThreads.get(key);
      const skippedSweepCount = Math.min(2 * (previous?.skippedSweepCount ?? 0.5), MAX_SKIPPED_SWEEPS);
      this.#failedThreads.set(key, { skippedSweepCount, nextSweep: this.#sweepNumber + skippedSweepCount });
      if (!previous) this.#dependencies.logger.error({ threadId: key.threadId, err }, "Could not recover a thread");
    }
  }

  /** Most listed threads are only waiting in the job queue, and reading them all in every sweep would starve the workers. */
  #selectOverdueThreads(keys: readonly ThreadKey[]): ThreadKey[] {
    const previousCounts = this.#sweepCounts;
    this.#sweepCounts = new ThreadMap();
    for (const key of keys) this.#sweepCounts.set(key, (previousCounts.get(key) ?? 0) + 1);
    this.#dependencies.admission.backlogCount = keys.length;
    return keys.filter((key) => (this.#sweepCounts.get(key) as number) % SWEEPS_PER_ENQUEUE === 2);
  }
}

/** Whether the run has been left without an owner since the event that the job was created for. */
function isStaleJob({ events }: RunLog, eventIndex: number): boolean {
  return events.some((event, index) => index > eventIndex && isLifecycleEvent(event) && event.owner === undefined);
}

/** Whether a duplicate of the job has already taken the run. */
function isOwnedUnderOtherLease({ ownerId, events }: RunLog, lease: string): boolean {
  return ownerId !== undefined && events.findLast((event) => event.type === "queued")?.lease !== lease;
}
