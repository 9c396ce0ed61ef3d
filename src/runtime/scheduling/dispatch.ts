import type { Logger } from "../../core/logger.ts";
import type { ThreadKey } from "../../store/store.ts";

/** The right to execute a run, from the event that queued it until the next event that leaves it without an owner. */
export interface RunJob extends ThreadKey {
  readonly runId: string;
  /** The index of the event that queued the run. */
  readonly eventIndex: number;
}

/**
 * Resolves to `true` once the job is complete, or to `false` if another process must take it. A `lease` has one holder
 * at a time, and passes to another when that holder stops renewing it.
 */
export type JobProcessor = (job: RunJob, lease: string) => Promise<boolean>;

/** One runtime's connection to a job queue. The log is authoritative, so a job may be lost, late or duplicated. */
export interface JobQueue {
  /** `isRepeat` means that the queue probably has the job already, and that more calls for it may follow. */
  enqueueJob(job: RunJob, isRepeat: boolean): void;
  /** Processes up to about `concurrency` jobs at a time. */
  startWorker(processJob: JobProcessor, concurrency: number): void;
  stopWorker(): void;
  close(): Promise<void>;
}

/** Distributes non-interactive runs over all processes that serve an agent. */
export interface Dispatcher {
  connect(options: { readonly agent: string; readonly logger: Logger }): Promise<JobQueue>;
}
