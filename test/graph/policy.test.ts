import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { afterEach, expect, test, vi } from "vitest";
import { END, GraphportError, START } from "../../src/index.ts";
import { waitForever } from "../support/runtime.ts";
import { buildExpectedError, createSingleNodeGraph, logGraph } from "./fixtures.ts";

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

const createFailingNode = (error: unknown) => vi.fn(() => Promise.reject(error));

test("a node runs at most retry.attempts times, and the run fails with its last error", async () => {
  const node = vi.fn(() => Promise.reject(new Error(`attempt ${node.mock.calls.length}`)));
  const flow = createSingleNodeGraph(node, { retry: { attempts: 3, delayMs: 0 } });
  await expect(flow.invoke()).rejects.toThrow("attempt 3");
});

test.each([
  ["an exception", new Error("reset"), undefined, 2],
  ["a retryable error", new GraphportError("unavailable", "down"), undefined, 2],
  ["a non-retryable error", new GraphportError("invalid_input", "bad"), undefined, 1],
  ["an error that `when` rejects", new Error("reset"), () => false, 1],
  ["a non-retryable error that `when` accepts", new GraphportError("invalid_input", "bad"), () => true, 2],
])("the number of attempts after %s", async (_name, error, when, expectedAttemptCount) => {
  const node = createFailingNode(error);
  await expect(createSingleNodeGraph(node, { retry: { attempts: 2, delayMs: 0, when } }).invoke()).rejects.toBe(error);
  expect(node).toHaveBeenCalledTimes(expectedAttemptCount);
});

test.each([
  [0, [0, 50, 150, 300]],
  [1, [0, 100, 300, 600]],
])("the retry delay doubles up to maxDelayMs when Math.random returns %i", async (random, expected) => {
  vi.useFakeTimers({ now: 0 });
  vi.spyOn(Math, "random").mockReturnValue(random);
  const attemptTimes: number[] = [];
  const node = () => {
    attemptTimes.push(Date.now());
    if (attemptTimes.length < 4) throw new Error("transient failure");
  };
  const run = createSingleNodeGraph(node, { retry: { attempts: 4, delayMs: 100, maxDelayMs: 300 } }).invoke();
  await vi.runAllTimersAsync();
  await run;
  expect(attemptTimes).toEqual(expected);
});

test("a retry reuses the result of a completed step and the idempotency key of a failed step", async () => {
  const charge = vi.fn(() => "charged");
  const ship = vi.fn<(key: string) => string>(() => "shipped").mockRejectedValueOnce(new Error("transient failure"));
  const flow = createSingleNodeGraph(
    async (_state, { step }) => ({ log: [await step("charge", charge), await step("ship", ship)] }),
    {
      retry: { attempts: 2, delayMs: 0 },
    },
  );
  expect((await flow.invoke()).log).toEqual(["charged", "shipped"]);
  expect(charge).toHaveBeenCalledOnce();
  expect(ship.mock.calls[1]).toEqual(ship.mock.calls[0]);
});

test("an abort during the retry delay stops the retries and clears the timer", async () => {
  vi.useFakeTimers();
  const controller = new AbortController();
  const node = createFailingNode(new Error("transient failure"));
  const run = createSingleNodeGraph(node, { retry: { attempts: 5 } }).invoke({}, { signal: controller.signal });
  await vi.advanceTimersByTimeAsync(1);
  expect(vi.getTimerCount()).toBe(1);
  controller.abort("stop");
  await expect(run).rejects.toBe("stop");
  expect(vi.getTimerCount()).toBe(0);
  expect(node).toHaveBeenCalledOnce();
});

test("a timeout fails a node that ignores its signal", async () => {
  await expect(createSingleNodeGraph(waitForever, { timeoutMs: 5 }).invoke()).rejects.toMatchObject(
    buildExpectedError("timeout", 'The node "only" timed out after 5 ms (timeoutMs).'),
  );
});

test("an attempt that times out is aborted and retried, and its late result is discarded", async () => {
  const node = vi
    .fn((_state, { signal }): unknown => ({ log: [`aborted: ${signal.aborted}`] }))
    .mockImplementationOnce(
      (_state, { signal }) =>
        new Promise((resolve) => signal.addEventListener("abort", () => resolve({ log: ["late"] }))),
    );
  const flow = createSingleNodeGraph(node, { timeoutMs: 5, retry: { attempts: 2, delayMs: 0 } });
  expect((await flow.invoke()).log).toEqual(["aborted: false"]);
});

test("a node that completes before its timeout leaves no pending timer", async () => {
  vi.useFakeTimers();
  await createSingleNodeGraph(() => {}, { timeoutMs: 2 ** 40 }).invoke();
  expect(vi.getTimerCount()).toBe(0);
});

const createFanOutGraph = (work: (item: number) => Promise<void>) =>
  logGraph
    .nodes(
      { work: (_state, _ctx, item: number) => work(item).then(() => ({ log: [String(item)] })) },
      { work: { concurrency: 3 } },
    )
    .edges({ [START]: (_state, send) => [0, 1, 2, 3, 4, 5, 6, 7].map((item) => send("work", item)), work: END });

test("the concurrency option keeps the maximum number of tasks running and preserves merge order", async () => {
  let runningCount = 0;
  const observedCounts: number[] = [];
  const flow = createFanOutGraph(async (item) => {
    runningCount++;
    observedCounts.push(runningCount);
    for (let iterationCount = item === 0 ? 10 : 1; iterationCount > 0; iterationCount--) await yieldToEventLoop();
    runningCount--;
  });
  expect((await flow.invoke()).log.join("")).toBe("01234567");
  expect(observedCounts).toEqual([1, 2, 3, 3, 3, 3, 3, 3]);
});

test("no queued task starts after one has failed", async () => {
  const work = vi.fn(async (item: number) => {
    if (item === 0) throw new Error("task failed");
  });
  await expect(createFanOutGraph(work).invoke()).rejects.toThrow("task failed");
  await yieldToEventLoop();
  expect(work).toHaveBeenCalledTimes(3);
});
