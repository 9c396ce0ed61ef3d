import { isWaitingStatus } from "../../core/run-status.ts";
import { getRealMonotonicTime, sleep } from "../../util/timers.ts";
import type { RunRepository } from "./run-repository.ts";
import type { ThreadScheduler } from "./thread-scheduler.ts";

const POLL_INTERVAL_MS = 5;

/** How long the last commits may take after the grace period. */
const FLUSH_TIMEOUT_MS = 5000;

/** Gives running steps `graceMs` to finish, releases this process's runs, and closes the store. */
export async function shutDown(
  { dependencies, threads }: RunRepository,
  graceMs: number,
  stopOutbox: () => Promise<void>,
): Promise<void> {
  const { admission, store, jobQueue, committer } = dependencies;
  jobQueue?.stopWorker();
  const isDrained = (): boolean =>
    admission.runSlots.acquiredCount === 0 && !(jobQueue && threads.listThreads().some(hasSubscribedRun));
  await pollUntil(isDrained, graceMs);
  for (const thread of threads.listThreads()) {
    for (const run of thread.log.projection.openRuns.values()) {
      if (run.ownerId === store.owner) thread.applyTrigger(run, { type: "release" });
    }
    thread.log.flush().catch(() => {});
  }
  await pollUntil(() => threads.listThreads().every(({ log }) => log.isIdle), FLUSH_TIMEOUT_MS);
  await stopOutbox();
  admission.isClosed = true;
  admission.quarantine.stop();
  committer.stop();
  for (const thread of threads.listThreads()) thread.close();
  await Promise.all([jobQueue?.close(), store.close()]);
}

/** Whether a caller of this process waits for a run that another worker executes, or soon will. */
function hasSubscribedRun({ log }: ThreadScheduler): boolean {
  return log.projection.openRuns
    .values()
    .some((run) => run.listeners.size > 0 && !isWaitingStatus(run.persistedStatus));
}

async function pollUntil(condition: () => boolean, timeoutMs: number): Promise<void> {
  const deadline = getRealMonotonicTime() + timeoutMs;
  while (!condition() && getRealMonotonicTime() < deadline) await sleep(POLL_INTERVAL_MS);
}
