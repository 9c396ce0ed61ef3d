import { GraphportError } from "../core/errors.ts";
import type { Task } from "../core/program.ts";
import { setClampedTimeout } from "../util/timers.ts";
import type { RetryPolicy } from "./node.ts";
import type { CompiledNode } from "./plan.ts";

type AttemptRunner<T> = (task: Task) => Promise<T>;

/** Applies the `retry` and `timeoutMs` options of `node`. `beginAttempt` retracts the previous attempt's output. */
export async function runWithPolicy<T>(
  node: CompiledNode,
  beginAttempt: () => Task,
  runAttempt: AttemptRunner<T>,
): Promise<T> {
  const { retry, timeoutMs } = node;
  let task = beginAttempt();
  for (let attemptNumber = task.failedAttemptCount + 1; ; attemptNumber++) {
    if (attemptNumber > 1) await task.waitForBackoff();
    try {
      return await (timeoutMs ? runWithTimeout(node, task, runAttempt) : runAttempt(task));
    } catch (error) {
      if (!retry || attemptNumber >= retry.attempts) throw error;
      const shouldRetry = retry.when ?? isTransientError;
      if (!shouldRetry(error)) throw error;
      task.recordRetry(error, computeBackoffMs(retry, attemptNumber));
      task = beginAttempt();
    }
  }
}

function isTransientError(error: unknown): boolean {
  return !(error instanceof GraphportError) || error.retryable;
}

/** Exponential backoff with jitter (50% to 100% of the delay), so that tasks that fail together retry apart. */
export function computeBackoffMs({ delayMs = 200, maxDelayMs = 30_000 }: RetryPolicy, attemptNumber: number): number {
  return Math.min(delayMs * 2 ** (attemptNumber - 1), maxDelayMs) * (0.5 + Math.random() / 2);
}

/** The timer is paused while the task waits for an answer or an approval. */
function runWithTimeout<T>(
  { label, timeoutMs = 0 }: CompiledNode,
  task: Task,
  runAttempt: AttemptRunner<T>,
): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  let remainingMs = timeoutMs;
  let startTimeMs = 0;
  let timer: NodeJS.Timeout | undefined;
  const handleTimeout = (): void => {
    const error = new GraphportError("timeout", `${label} timed out after ${timeoutMs} ms (timeoutMs).`);
    task.abort(error);
    reject(error);
  };
  const startTimer = (): void => {
    startTimeMs = performance.now();
    timer = setClampedTimeout(handleTimeout, Math.max(remainingMs, 0));
  };
  const stopTimer = (): void => {
    clearTimeout(timer);
    remainingMs -= performance.now() - startTimeMs;
  };
  startTimer();
  task.onWaitChange((isWaiting) => (isWaiting ? stopTimer() : startTimer()));
  task.ctx.signal.addEventListener("abort", stopTimer);
  runAttempt(task).then(resolve, reject).finally(stopTimer);
  return promise;
}

export type ConcurrencyLimiter = <T>(operation: () => Promise<T>) => Promise<T>;

/** Runs at most `maxConcurrency` operations at a time, in FIFO order. After a failure, no queued operation starts. */
export function createConcurrencyLimiter(maxConcurrency: number): ConcurrencyLimiter {
  // Entry N starts the operation that waits for N + 1 completions, so the queue is indexed and never shifted.
  const queue: (() => void)[] = [];
  let submittedCount = 0;
  let completedCount = 0;
  let hasFailed = false;
  return async (operation) => {
    const queueIndex = submittedCount - maxConcurrency;
    submittedCount++;
    if (queueIndex >= completedCount) {
      const { promise, resolve } = Promise.withResolvers<void>();
      queue[queueIndex] = resolve;
      await promise;
    }
    try {
      const result = await operation();
      if (!hasFailed) {
        queue[completedCount]?.();
        completedCount++;
      }
      return result;
    } catch (error) {
      hasFailed = true;
      throw error;
    }
  };
}
