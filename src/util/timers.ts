import { scheduler } from "node:timers/promises";

// A test runner's fake timers replace the global functions and those of node:timers. The runtime's commits, polls and
// timeouts must not wait for a test to advance them, so they use the functions below, which are captured at load time.
export const { setTimeout: setRealTimeout, setInterval: setRealInterval, clearTimeout: clearRealTimer } = globalThis;
export const getRealMonotonicTime: () => number = performance.now.bind(performance);
export const sleep: typeof scheduler.wait = scheduler.wait.bind(scheduler);
const { nextTick } = process;

/** Unlike `setImmediate`, `scheduler.yield` is real even if fake timers were installed before this module was loaded. */
export function yieldToEventLoop(): Promise<void> {
  return scheduler.yield();
}

export function setRealImmediate(callback: () => void): void {
  void yieldToEventLoop().then(callback);
}

/** A tick that is queued from a microtask runs once the microtask queue is empty. */
export function runAfterMicrotasks(callback: () => void): void {
  void Promise.resolve().then(() => nextTick(callback));
}

/** `setTimeout` fires immediately for a longer delay. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

function clampDelay(delayMs: number): number {
  return Math.max(Math.min(delayMs, MAX_TIMEOUT_MS), 0);
}

export function setClampedTimeout(callback: () => void, delayMs: number): NodeJS.Timeout {
  return setTimeout(callback, clampDelay(delayMs));
}

/** Resolves when `promise` settles or `timeoutMs` has passed, whichever is first. */
export function waitWithTimeout(timeoutMs: number, promise: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setRealTimeout(resolve, clampDelay(timeoutMs));
    const finishWaiting = (): void => {
      clearRealTimer(timer);
      resolve();
    };
    promise.then(finishWaiting, finishWaiting);
  });
}

/** Rejects with `signal.reason` itself. The `setTimeout` of node:timers/promises would wrap it in an `AbortError`. */
export function waitForDelay(delayMs: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setClampedTimeout(resolve, delayMs);
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      reject(signal.reason);
    });
  });
}
