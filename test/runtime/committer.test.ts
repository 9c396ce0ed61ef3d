import { expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { Committer } from "../../src/runtime/log/committer.ts";
import { yieldToEventLoop } from "../../src/util/timers.ts";
import { connectStore } from "../store/contract.ts";

test.each([
  [false, 1, 200],
  [true, 1, 27],
  [true, 30, 85],
  [true, 1000, 200],
])("with lowLatency %s, the output of %i threads is flushed after %i ms", async (lowLatency, threadCount, delayMs) => {
  const committer = new Committer(await connectStore(memoryStore()), { lowLatency });
  vi.useFakeTimers();
  onTestFinished(() => {
    vi.useRealTimers();
  });
  const takeCommit = vi.fn();
  async function measureFlushDelay() {
    const startTime = Date.now();
    const sources = Array.from({ length: threadCount }, () => ({
      isScheduled: false,
      takeCommit,
      completeCommit() {},
    }));
    for (const source of sources) committer.scheduleDelayedFlush(source);
    await vi.advanceTimersToNextTimerAsync();
    const elapsedMs = Date.now() - startTime;
    while (sources.some(({ isScheduled }) => isScheduled)) await yieldToEventLoop();
    return elapsedMs;
  }
  // The delay depends on the number of threads in the previous flush.
  await measureFlushDelay();
  expect(await measureFlushDelay()).toBe(delayMs);
  expect(takeCommit).toHaveBeenCalledTimes(2 * threadCount);
});
