import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { END, graph, memoryStore, START } from "../../src/index.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { createGraphAgent, createTwoNodeAgent } from "./helpers.ts";

/** Starts a run, closes its runtime once `stepStarted` resolves, and completes it in a second runtime. */
async function runAcrossShutdown(testAgent, stepStarted) {
  const store = memoryStore();
  const firstRuntime = await openRuntime(testAgent, { store });
  const { id } = await firstRuntime.thread().send("go");
  await stepStarted;
  await firstRuntime.close();
  const resumedRun = await (await openRuntime(testAgent, { store })).run(id);
  return resumedRun.settled();
}

test("close lets the running node finish, and the next runtime runs the remaining nodes", async () => {
  const store = memoryStore();
  const firstNodeFinished = createGate();
  const firstNode = vi.fn(() => firstNodeFinished.then(() => ({ out: ["first"] })));
  const secondNode = vi.fn(() => ({ out: ["second"] }));
  const firstRuntime = await openRuntime(createTwoNodeAgent(firstNode, secondNode), { store });
  const run = await firstRuntime.thread().send("go");
  const settledRejected = expect(run.settled()).rejects.toMatchObject({ code: "unavailable" });
  const closed = firstRuntime.close();
  await expect(firstRuntime.thread().send("more")).rejects.toMatchObject({ code: "unavailable", retryable: true });
  firstNodeFinished.release();
  await Promise.all([closed, settledRejected]);
  expect(secondNode).not.toHaveBeenCalled();

  const resumedRun = await (await openRuntime(createTwoNodeAgent(firstNode, secondNode), { store })).run(run.id);
  await resumedRun.settled();
  expect(await resumedRun.state()).toEqual({ out: ["first", "second"] });
  expect(firstNode).toHaveBeenCalledTimes(1);
});

test("a node that exceeds graceMs is aborted, and a runtime with `resume: false` does not resume its run", async () => {
  const store = memoryStore();
  const firstRuntime = await openRuntime((_input, ctx) => sleep(60_000, "", { signal: ctx.signal }), { store });
  const { id } = await firstRuntime.thread().send("go");
  await firstRuntime.close({ graceMs: 10 });
  const nonResumingRuntime = await openRuntime(() => "not resumed", { store, resume: false });
  expect((await nonResumingRuntime.run(id)).status).toBe("submitted");
  const resumedRun = await (await openRuntime(() => "resumed", { store })).run(id);
  expect((await resumedRun.settled()).text).toBe("resumed");
});

test("a node that is suspended between steps during shutdown does not time out", async () => {
  const stepStarted = createGate();
  const fast = async (_state, ctx) => {
    await ctx.step("1", () => {
      stepStarted.release();
      return sleep(10);
    });
    await ctx.step("2", () => {});
  };
  const parallelGraph = graph({})
    .nodes({ fast, slow: (_state, ctx) => ctx.step("1", () => sleep(600)) }, { fast: { timeoutMs: 400 } })
    .edges({ [START]: ["fast", "slow"], fast: END, slow: END });
  expect((await runAcrossShutdown(createGraphAgent(parallelGraph), stepStarted)).status).toBe("completed");
});

test("a step nested in a running step still starts during shutdown", async () => {
  const stepStarted = createGate();
  const outerStep = vi.fn(async (ctx) => {
    stepStarted.release();
    await sleep(20);
    return ctx.step("inner", () => "done");
  });
  const view = await runAcrossShutdown((_input, ctx) => ctx.step("outer", () => outerStep(ctx)), stepStarted);
  expect(view.text).toBe("done");
  expect(outerStep).toHaveBeenCalledTimes(1);
});
