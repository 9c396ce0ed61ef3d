import { GraphportError } from "../../core/errors.ts";
import { type Observer, runObserved } from "../../core/observer.ts";
import type { Commit, StoreConnection, WorkChanges } from "../../store/store.ts";
import { setRealImmediate } from "../../util/timers.ts";

/** Output is documented to be persisted within 250 ms. This leaves 50 ms for the write. */
const MAX_FLUSH_DELAY_MS = 200;

/** In low-latency mode, the delay starts at this value and grows with the number of streaming threads. */
const MIN_FLUSH_DELAY_MS = 25;
const FLUSH_DELAY_MS_PER_THREAD = 2;

/** A transaction collects commits for up to this many event-loop iterations, because one sync costs as much as many runs. */
const MAX_COLLECT_ITERATIONS = 4;

const COMMIT_ACTIVITY = { kind: "commit", name: "store" } as const;

/** `true` if the commit is persisted, and `false` if another writer appended first. */
export type CommitResult = boolean | GraphportError;

export interface CommitSource {
  /** Whether the source is part of the next transaction. Only the committer sets this. */
  isScheduled: boolean;
  /** If this returns a commit, `completeCommit` is called once with its result. */
  takeCommit(): Commit | undefined;
  completeCommit(result: CommitResult): void;
}

interface CommitterOptions {
  readonly observer?: Observer;
  /** Flushes output sooner. In a cluster, subscribers in other processes receive it only once it is persisted. */
  readonly lowLatency: boolean;
  readonly onWorkStored?: (changes: WorkChanges) => void;
  readonly onSubscriptionsDue?: () => void;
}

export function toStoreError(cause: unknown): GraphportError {
  return cause instanceof GraphportError ? cause : new GraphportError("store_failed", "The store failed.", { cause });
}

/** Implements group commit: concurrent commits of all threads share one transaction. */
export class Committer {
  readonly #store: StoreConnection;
  readonly #options: CommitterOptions;
  #scheduledSources: CommitSource[] = [];
  readonly #delayedSources = new Set<CommitSource>();
  /** The number of delayed sources when the timer last fired. */
  #streamingThreadCount = 0;
  #delayTimer: NodeJS.Timeout | undefined;
  #isFlushing = false;
  #isStopped = false;

  constructor(store: StoreConnection, options: CommitterOptions) {
    this.#store = store;
    this.#options = options;
  }

  scheduleImmediateFlush(source: CommitSource): void {
    if (source.isScheduled) return;
    source.isScheduled = true;
    this.#scheduledSources.push(source);
    if (this.#isFlushing) return;
    this.#isFlushing = true;
    setRealImmediate(() => this.#collectSources(0, MAX_COLLECT_ITERATIONS));
  }

  scheduleDelayedFlush(source: CommitSource): void {
    if (this.#isStopped) return;
    this.#delayedSources.add(source);
    this.#delayTimer ??= setTimeout(() => this.#flushDelayedSources(), this.#getFlushDelayMs());
  }

  /** Stops retrying the commits that wait for the store to become available. */
  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#delayTimer);
  }

  #getFlushDelayMs(): number {
    if (!this.#options.lowLatency) return MAX_FLUSH_DELAY_MS;
    return Math.min(MIN_FLUSH_DELAY_MS + this.#streamingThreadCount * FLUSH_DELAY_MS_PER_THREAD, MAX_FLUSH_DELAY_MS);
  }

  #flushDelayedSources(): void {
    this.#delayTimer = undefined;
    this.#streamingThreadCount = this.#delayedSources.size;
    for (const source of this.#delayedSources) this.scheduleImmediateFlush(source);
    this.#delayedSources.clear();
  }

  /** Waits another iteration only if the last one added sources, so an idle server adds no latency. */
  readonly #collectSources = (previousCount: number, remainingIterations: number): void => {
    const sourceCount = this.#scheduledSources.length;
    if (sourceCount > previousCount && remainingIterations > 1) {
      setRealImmediate(() => this.#collectSources(sourceCount, remainingIterations - 1));
    } else void this.#flushCommits();
  };

  async #flushCommits(): Promise<void> {
    const sources: CommitSource[] = [];
    const commits: Commit[] = [];
    const scheduledSources = this.#scheduledSources;
    this.#scheduledSources = [];
    for (const source of scheduledSources) {
      source.isScheduled = false;
      this.#delayedSources.delete(source);
      const commit = source.takeCommit();
      if (!commit) continue;
      sources.push(source);
      commits.push(commit);
    }
    const results = commits.length > 0 ? await this.#appendCommits(commits) : [];
    for (const [index, source] of sources.entries()) source.completeCommit(results[index] as CommitResult);
    for (const { work } of commits) if (work) this.#options.onWorkStored?.(work);
    if (commits.some(({ subscriptions }) => subscriptions)) this.#options.onSubscriptionsDue?.();
    if (this.#scheduledSources.length > 0) setRealImmediate(() => this.#collectSources(0, MAX_COLLECT_ITERATIONS));
    else this.#isFlushing = false;
  }

  /** Bisects a failed transaction, so that one invalid commit does not fail the others. */
  async #appendCommits(commits: readonly Commit[]): Promise<CommitResult[]> {
    try {
      return await runObserved(this.#options.observer, COMMIT_ACTIVITY, () => this.#store.append(commits));
    } catch (cause) {
      const error = toStoreError(cause);
      if (commits.length === 1 || error.code === "unavailable") return commits.map(() => error);
      const middle = commits.length >> 1;
      const firstResults = await this.#appendCommits(commits.slice(0, middle));
      return firstResults.concat(await this.#appendCommits(commits.slice(middle)));
    }
  }
}
