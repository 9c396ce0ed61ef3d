import { expect, test, vi } from "vitest";
import { cluster } from "../../src/cluster/index.ts";
import type { Dispatcher } from "../../src/runtime/index.ts";
import { createEmptyDatabase, runSql } from "../support/postgres.ts";
import { createGate, createRecordingLogger, openRuntime } from "../support/runtime.ts";

const TIMEOUT_MS = 20_000;
const failIfExecuted = () => expect.unreachable("A runtime with `resume: false` executed a task.");

/** Opens a frontend, which accepts tasks but executes none. `addWorker` opens a runtime that executes `runAgent`. */
async function openCluster(runAgent, options = {}) {
  const { url, schema } = createEmptyDatabase();
  const frontend = await openRuntime(failIfExecuted, { ...cluster(url), resume: false, ...options });
  const addWorker = (workerOptions = {}) => openRuntime(runAgent, { ...cluster(url), ...workerOptions });
  return { frontend, addWorker, url, schema };
}

test("a task that one runtime accepts is executed by another, and its job is then removed", async () => {
  const { frontend, addWorker, schema } = await openCluster(({ text }) => `got ${text}`);
  const run = await frontend.thread({ principal: "odd\0name" }).send("this");
  expect(run.status).toBe("submitted");
  await addWorker();
  expect(await run.settled()).toMatchObject({ status: "completed", text: "got this" });
  await vi.waitFor(async () => expect(await runSql(`SELECT id FROM ${schema}_queue.job`)).toEqual([]), TIMEOUT_MS);
});

test("an interactive run executes in the runtime that accepted it", async () => {
  const { url } = createEmptyDatabase();
  const localRuntime = await openRuntime(() => "local", { ...cluster(url), resume: false });
  await openRuntime(() => "remote", cluster(url));
  expect((await (await localRuntime.thread().send("", { interactive: true })).settled()).text).toBe("local");
});

test("any runtime can subscribe to, answer and cancel a run", async () => {
  const aborted = createGate();
  const { frontend, addWorker, url } = await openCluster(async (_input, ctx) => {
    ctx.say(`Hello ${await ctx.ask("who", { prompt: "Who?" })}`);
    ctx.signal.addEventListener("abort", () => aborted.release());
    await aborted;
  });
  await Promise.all([addWorker(), addWorker()]);
  const other = await openRuntime(failIfExecuted, { ...cluster(url), resume: false });
  const run = await frontend.thread().send("");
  const events = Array.fromAsync(run);
  const [question] = (await run.settled()).questions;
  await (await other.run(run.id)).answer(question.id, "Ann");
  await vi.waitFor(() => expect(run.view().text).toBe("Hello Ann"), TIMEOUT_MS);
  expect(await (await other.run(run.id)).cancel()).toBe(true);
  await aborted;
  expect((await events).at(-1)).toMatchObject({ type: "ended", status: "cancelled" });
});

test("a thread's runs execute one at a time and in order, whichever workers take them", async () => {
  const executionLog = [];
  const { frontend, addWorker } = await openCluster(async ({ text }, ctx) => {
    executionLog.push(`+${text}`);
    await ctx.step("work", () => {});
    executionLog.push(`-${text}`);
  });
  await Promise.all([addWorker({ limits: { maxRuns: 10 } }), addWorker()]);
  const thread = frontend.thread();
  const runs = [];
  for (const text of "abcdefgh") runs.push(await thread.send(text));
  await Promise.all(runs.map((run) => run.settled()));
  expect(executionLog.join("")).toBe("+a-a+b-b+c-c+d-d+e-e+f-f+g-g+h-h");
});

test("a task that was accepted but never enqueued is still executed", async () => {
  const lossyDispatcher: Dispatcher = {
    connect: async () => ({ enqueueJob() {}, startWorker() {}, stopWorker() {}, async close() {} }),
  };
  const { frontend, addWorker } = await openCluster(() => "done", { dispatcher: lossyDispatcher });
  await addWorker();
  expect((await (await frontend.thread().send("")).settled()).text).toBe("done");
});

test("a task whose job is delivered to two workers executes once", async () => {
  const { url } = createEmptyDatabase();
  const { store, dispatcher } = cluster(url);
  const duplicatingDispatcher: Dispatcher = {
    async connect(options) {
      const queue = await dispatcher.connect(options);
      return {
        ...queue,
        enqueueJob(runJob) {
          queue.enqueueJob(runJob, false);
          queue.enqueueJob(runJob, true);
        },
      };
    },
  };
  const runAgent = vi.fn(() => new Promise<string>((resolve) => setTimeout(resolve, 300, "done")));
  const [runtime] = await Promise.all(
    [1, 2, 3].map(() => openRuntime(runAgent, { store, dispatcher: duplicatingDispatcher })),
  );
  const runs = await Promise.all(Array.from({ length: 20 }, () => runtime.thread().send("")));
  for (const run of runs) expect((await run.settled()).text).toBe("done");
  expect(runAgent).toHaveBeenCalledTimes(20);
});

test("a stale job with the `place` field of formats 1 and 2 does not requeue a paused run", async () => {
  const { frontend, addWorker, url, schema } = await openCluster((_input, ctx) => ctx.ask("name", { prompt: "Name?" }));
  await addWorker();
  const run = await frontend.thread({ principal: "ann" }).send("");
  expect((await run.settled()).status).toBe("paused");
  const eventCount = run.events().length;

  const queue = await cluster(url).dispatcher.connect({ agent: frontend.agent.name, logger: createRecordingLogger() });
  queue.enqueueJob({ principal: "ann", threadId: run.threadId, runId: run.id, place: 0 } as never, false);
  await queue.close();
  await expect.poll(() => runSql(`SELECT id FROM ${schema}_queue.job`), { timeout: TIMEOUT_MS }).toEqual([]);
  const reader = await openRuntime(failIfExecuted, { ...cluster(url), resume: false });
  expect((await reader.run(run.id, "ann")).events()).toHaveLength(eventCount);
});

test("a worker executes at most maxRuns tasks, and a full backlog rejects new ones", async () => {
  const gate = createGate();
  const { frontend, addWorker } = await openCluster(() => gate, { limits: { maxRuns: 3 } });
  const worker = await addWorker({ limits: { maxRuns: 2 } });
  const runs = await Promise.all(Array.from({ length: 5 }, () => frontend.thread().send("")));
  await vi.waitFor(() => expect([worker.load.working, frontend.load.backlog]).toEqual([2, 3]), TIMEOUT_MS);
  await expect(frontend.thread().send("")).rejects.toMatchObject({ code: "overloaded", retryable: true });
  gate.release();
  for (const run of runs) expect((await run.settled()).status).toBe("completed");
});

test("tasks that a worker requeues are removed from their batch, so a redelivery does not include them", async () => {
  const gate = createGate();
  const { frontend, addWorker, schema } = await openCluster(() => gate);
  const runs = await Promise.all(Array.from({ length: 5 }, () => frontend.thread().send("")));
  const readMaxBatchSize = async () =>
    Math.max(...(await runSql(`SELECT data FROM ${schema}_queue.job`)).map(({ data }) => JSON.parse(data).length));
  await expect.poll(readMaxBatchSize, { timeout: TIMEOUT_MS }).toBe(5);
  await addWorker({ limits: { maxRuns: 1 } });
  await expect.poll(readMaxBatchSize, { timeout: TIMEOUT_MS }).toBe(1);
  gate.release();
  for (const run of runs) expect((await run.settled()).status).toBe("completed");
});

test("a closing worker releases its task to another, and no recorded step executes again", async () => {
  const stepStarted = createGate();
  const stepGate = createGate();
  const firstEffect = vi.fn();
  const { frontend, addWorker } = await openCluster(async (_input, ctx) => {
    await ctx.step("first", async () => {
      firstEffect();
      stepStarted.release();
      await stepGate;
    });
    return ctx.step("second", () => "done");
  });
  const closingWorker = await addWorker();
  const run = await frontend.thread().send("");
  await stepStarted;
  await addWorker();
  const closed = closingWorker.close();
  stepGate.release();
  await closed;
  expect(await run.settled()).toMatchObject({ status: "completed", text: "done" });
  expect(firstEffect).toHaveBeenCalledOnce();
  expect(run.events().filter(({ type }) => type === "started")).toHaveLength(2);
});

test("a task that runs longer than lockMs is not redelivered", async () => {
  const { url } = createEmptyDatabase();
  const runSlowAgent = vi.fn(() => new Promise<string>((resolve) => setTimeout(resolve, 5000, "done")));
  const [runtime] = await Promise.all([1, 2].map(() => openRuntime(runSlowAgent, cluster(url, { lockMs: 3000 }))));
  expect((await (await runtime.thread().send("")).settled()).text).toBe("done");
  expect(runSlowAgent).toHaveBeenCalledOnce();
});

test("a thread is attached to one runtime at a time", async () => {
  const { frontend, addWorker } = await openCluster(() => "");
  const other = await addWorker();
  const thread = frontend.thread();
  await thread.attach();
  await expect(other.thread({ id: thread.id }).attach()).rejects.toMatchObject({ code: "busy" });
  await frontend.close();
  await vi.waitFor(() => other.thread({ id: thread.id }).attach(), TIMEOUT_MS);
});
