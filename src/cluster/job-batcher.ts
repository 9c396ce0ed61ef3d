import { randomUUID } from "node:crypto";
import type { RunJob } from "../runtime/index.ts";

const MAX_BATCH_SIZE = 32;

/** Adds a BullMQ job, unless the queue has one with the same `jobId`. Never rejects. */
type AddJob = (data: string, jobId: string) => Promise<unknown>;

/** Returns JSON text, because BullMQ stores a job's data as `jsonb`, which cannot hold NUL. */
export function encodeRunJobs(runJobs: readonly RunJob[]): string {
  return JSON.stringify(runJobs);
}

export function decodeRunJobs(data: string): RunJob[] {
  // Jobs that were enqueued under store formats 1 and 2 have `place` instead of `eventIndex`.
  const storedJobs: (RunJob & { readonly place?: number })[] = JSON.parse(data);
  return storedJobs.map(({ place, ...runJob }) => ({ ...runJob, eventIndex: place ?? runJob.eventIndex }));
}

/** Packs `RunJob`s into BullMQ jobs. A BullMQ job costs the database more than the rest of a short run. */
export class JobBatcher {
  readonly #addJob: AddJob;
  readonly #buffer: RunJob[] = [];
  readonly #pendingSingleAdds = new Set<Promise<unknown>>();
  #pendingFlush: Promise<void> | undefined;

  constructor(addJob: AddJob) {
    this.#addJob = addJob;
  }

  /** Batches `runJob` with the others that arrive while the previous batch is being added. */
  enqueueBatched(runJob: RunJob): void {
    this.#buffer.push(runJob);
    this.#pendingFlush ??= Promise.resolve().then(() => this.#flushBuffer());
  }

  /** Adds a BullMQ job for `runJob` only. Its id is deterministic, so repeated calls add no duplicates. */
  enqueueSingle(runJob: RunJob): void {
    const pendingAdd = this.#addJob(encodeRunJobs([runJob]), `${runJob.runId}.${runJob.eventIndex}`);
    this.#pendingSingleAdds.add(pendingAdd);
    void pendingAdd.then(() => this.#pendingSingleAdds.delete(pendingAdd));
  }

  async waitUntilIdle(): Promise<void> {
    await Promise.all([this.#pendingFlush, ...this.#pendingSingleAdds]);
  }

  async #flushBuffer(): Promise<void> {
    while (this.#buffer.length > 0) {
      const batch = this.#buffer.splice(0, MAX_BATCH_SIZE);
      await this.#addJob(encodeRunJobs(batch), randomUUID());
    }
    this.#pendingFlush = undefined;
  }
}
