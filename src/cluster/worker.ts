import { setTimeout as sleep } from "node:timers/promises";
import {
  createPostgresBackend,
  type IQueueBackend,
  type Job,
  type PostgresPoolConfig,
  WaitingError,
  Worker,
} from "bullmq";
import { GraphportError } from "../core/errors.ts";
import type { JobProcessor, RunJob } from "../runtime/index.ts";
import { decodeRunJobs, encodeRunJobs, type JobBatcher } from "./job-batcher.ts";

const RETRY_DELAY_MS = 250;

/** The fraction of its capacity by which batches may overfill a worker. The rest is left to other workers. */
const EXTRA_CAPACITY_RATIO = 1 / 8;

const STALLED_CHECKS_PER_LOCK_DURATION = 8;

/** How many stalled checks are skipped after an outage. This must exceed the renewal interval, half a lock duration. */
const GRACE_CHECK_COUNT = 5;

interface WorkerOptions {
  readonly queueName: string;
  readonly connection: PostgresPoolConfig;
  readonly batcher: JobBatcher;
  readonly processJob: JobProcessor;
  /** How many runs the process executes concurrently. */
  readonly capacity: number;
  readonly lockMs: number;
  readonly logError: (error: unknown) => void;
}

/** Processes BullMQ jobs until it is closed. A job's lock is the lease on all runs in that job. */
export class QueueWorker {
  readonly #options: WorkerOptions;
  readonly #worker: Pick<Worker, "close">;
  #isClosed = false;
  /** How many more runs than BullMQ jobs this worker may still take. A redelivered batch can make it negative. */
  #extraCapacity: number;

  constructor(options: WorkerOptions) {
    const { queueName, connection, capacity, lockMs, logError } = options;
    this.#options = options;
    this.#extraCapacity = Math.floor(capacity * EXTRA_CAPACITY_RATIO);
    const settings = {
      connection,
      concurrency: Math.min(capacity, Number.MAX_SAFE_INTEGER),
      lockDuration: lockMs,
      // BullMQ's own checker has no grace period after an outage, so `#recoverStalledJobs` replaces it.
      skipStalledCheck: true,
      stalledInterval: Math.ceil(lockMs / STALLED_CHECKS_PER_LOCK_DURATION),
      // The runtime limits crashes instead, since the log shows whether a run made progress between them.
      maxStalledCount: 2 ** 31 - 1,
      runRetryDelay: RETRY_DELAY_MS,
    };
    const processBatch = (job: Job<string>, token?: string): Promise<void> => this.#processBatch(job, token);
    const worker = new Worker(queueName, processBatch, settings, createPostgresBackend);
    worker.on("error", logError);
    this.#worker = worker;
    void this.#recoverStalledJobs(worker.getBackend(), settings.stalledInterval);
  }

  /** Stops taking jobs, and resolves when the active ones have finished. */
  close(): Promise<void> {
    this.#isClosed = true;
    return this.#worker.close();
  }

  async #processBatch(job: Job<string>, token: string | undefined): Promise<void> {
    const runJobs = this.#requeueExcess(job);
    let activeCount = runJobs.length;
    this.#extraCapacity -= activeCount - 1;
    const results = await Promise.all(
      runJobs.map(async (runJob) => {
        const isDone = await this.#processWithRetry(runJob, job.id as string);
        activeCount--;
        if (activeCount > 0) this.#extraCapacity++;
        return isDone;
      }),
    );
    if (results.every(Boolean)) return;
    await job.moveToWait(token);
    throw new WaitingError();
  }

  /** Moves the runs that exceed this worker's capacity into BullMQ jobs of their own, and returns the others. */
  #requeueExcess(job: Job<string>): RunJob[] {
    const runJobs = decodeRunJobs(job.data);
    const maxCount = 1 + Math.max(this.#extraCapacity, 0);
    // A redelivered job is never split: only its lease can take over the runs that it started earlier.
    if (job.attemptsStarted !== 1 || runJobs.length <= maxCount) return runJobs;
    for (const runJob of runJobs.slice(maxCount)) this.#options.batcher.enqueueSingle(runJob);
    const retainedJobs = runJobs.slice(0, maxCount);
    job.updateData(encodeRunJobs(retainedJobs)).catch(this.#options.logError);
    return retainedJobs;
  }

  /** After a non-retryable error the job counts as done. The runtime's recovery then finds the thread and logs it. */
  async #processWithRetry(runJob: RunJob, lease: string): Promise<boolean> {
    while (true) {
      try {
        return await this.#options.processJob(runJob, lease);
      } catch (error) {
        this.#options.logError(error);
        if (!(error instanceof GraphportError && error.retryable)) return true;
      }
      await sleep(RETRY_DELAY_MS);
    }
  }

  /**
   * Periodically requeues jobs whose lock has expired. A database outage expires every lock, so after start-up and after
   * each failure, live workers first get time to renew theirs.
   */
  async #recoverStalledJobs(backend: IQueueBackend, intervalMs: number): Promise<void> {
    let remainingGraceChecks = GRACE_CHECK_COUNT;
    while (!this.#isClosed) {
      try {
        if (remainingGraceChecks === 0) {
          await backend.moveStalledJobsToWait();
        } else {
          // The grace period only advances while the database is reachable.
          await backend.getQueueMeta();
          remainingGraceChecks--;
        }
      } catch (error) {
        remainingGraceChecks = GRACE_CHECK_COUNT;
        this.#options.logError(error);
      }
      await sleep(intervalMs, undefined, { ref: false });
    }
  }
}
