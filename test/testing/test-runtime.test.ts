import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { agent, END, graph, list, START, value } from "../../src/index.ts";
import { createTestRuntime } from "../../src/testing/index.ts";
import { createGate, createRecordingLogger, storeFactories, waitForever } from "../support/runtime.ts";

const HOUR_MS = 3_600_000;
const START_TIME = Date.UTC(2030, 0, 1);

const createAgent = (run, options = {}) => agent({ name: "test", run, ...options });

const sleeper = createAgent(async (_input, ctx) => {
  ctx.say("a");
  await ctx.sleep("first", "1d");
  ctx.say("b");
  await ctx.sleep("second", "2d");
  ctx.say("c");
});

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  test("advanceTime completes chained sleeps, to the millisecond", async () => {
    await using runtime = await createTestRuntime(sleeper, { store: createStore(), now: START_TIME });
    const run = await runtime.thread().send("go");
    await runtime.advanceTime(72 * HOUR_MS - 1);
    expect(run.view()).toMatchObject({ status: "suspended", text: "ab" });
    await runtime.advanceTime(1);
    expect(run.view()).toMatchObject({ status: "completed", text: "abc", at: START_TIME + 72 * HOUR_MS });
  });

  test("a restart repeats an unfinished step and no recorded one, and aborts the first attempt", async () => {
    const calls = [];
    const signals = [];
    const subject = createAgent(async (_input, ctx) => {
      signals.push(ctx.signal);
      await ctx.step("recorded", () => calls.push("recorded"));
      await ctx.step("unfinished", async () => {
        calls.push("unfinished");
        ctx.say(`attempt ${signals.length}`);
        if (signals.length === 1) await waitForever();
      });
    });
    await using runtime = await createTestRuntime(subject, { store: createStore() });
    const run = await runtime.thread().send("go");
    await expect.poll(() => calls).toContain("unfinished");
    const view = run.settled();
    await runtime.restart();
    expect(await view).toMatchObject({ status: "completed", text: "attempt 2" });
    expect(calls).toEqual(["recorded", "unfinished", "unfinished"]);
    expect(signals[0].aborted).toBe(true);
    expect(run.events()).toContainEqual(expect.objectContaining({ type: "queued", crashed: true }));
    expect(runtime.errors).toEqual([]);
  });
});

describe("advanceTime", () => {
  test("handles the timers, deadlines and cron occurrences of all runs in order of due time", async () => {
    const log = [];
    const run = async ({ text }, ctx) => {
      if (text === "sleep") await ctx.sleep("nap", "5h");
      if (text === "approve") await ctx.approve("go", { title: "Go?", timeout: "3h" });
      if (text === "event") await ctx.waitForEvent("paid", { name: "paid", timeout: "1h" });
      log.push(`${text}@${(runtime.now - START_TIME) / HOUR_MS}`);
    };
    const subject = createAgent(run, { schedules: [{ cron: "0 */2 * * *", message: "cron" }] });
    await using runtime = await createTestRuntime(subject, { now: "2030-01-01T00:00Z" });
    for (const text of ["sleep", "approve", "event"]) void runtime.thread().send(text);
    await runtime.advanceTime(Temporal.Duration.from({ hours: 6 }));
    expect(log).toEqual(["event@1", "cron@2", "approve@3", "cron@4", "sleep@5", "cron@6"]);
  });

  test("passes through retry backoff", async () => {
    let attemptCount = 0;
    const failTwice = () => {
      attemptCount++;
      if (attemptCount < 3) throw new Error("Unavailable");
    };
    const flow = graph({})
      .nodes({ failTwice }, { failTwice: { retry: { attempts: 3, delayMs: 10_000 } } })
      .edges({ [START]: "failTwice", failTwice: END });
    await using runtime = await createTestRuntime(agent({ name: "test", graph: flow }));
    const run = await runtime.thread().send("go");
    await runtime.waitUntilIdle();
    expect([run.status, attemptCount]).toEqual(["suspended", 1]);
    await runtime.advanceTime("30s");
    expect([run.status, attemptCount]).toEqual(["completed", 3]);
  });

  test("waits for steps that take real time, also in runs that wait for a slot", async () => {
    const subject = createAgent(async (_input, ctx) => {
      await ctx.step("before", () => sleep(20));
      await ctx.sleep("nap", "1h");
      await ctx.step("after", () => sleep(20));
    });
    await using runtime = await createTestRuntime(subject, { limits: { maxRuns: 1 } });
    const runs = [await runtime.thread().send("go"), await runtime.thread().send("go")];
    await runtime.advanceTime("1h");
    expect(runs.map(({ status }) => status)).toEqual(["completed", "completed"]);
  });

  test("takes a time, adds up concurrent calls, and rejects an invalid duration", async () => {
    await using runtime = await createTestRuntime(sleeper, { now: new Date(START_TIME) });
    await runtime.advanceTime(new Date(START_TIME + HOUR_MS));
    await Promise.all([runtime.advanceTime("1h"), runtime.advanceTime("1h")]);
    expect(runtime.now).toBe(START_TIME + 3 * HOUR_MS);
    await expect(runtime.advanceTime("soon")).rejects.toThrow('Invalid duration "soon" for advanceTime');
  });

  test("completes a timer that races a step that hangs", async () => {
    const subject = createAgent((_input, ctx) =>
      Promise.race([ctx.step("hang", waitForever), ctx.sleep("limit", "1m").then(() => "timed out")]),
    );
    await using runtime = await createTestRuntime(subject, { timeoutMs: 100 });
    const run = await runtime.thread().send("go");
    await runtime.advanceTime("1m");
    expect(run.view().text).toBe("timed out");
  });
});

describe("restart", () => {
  test("keeps threads, runs, iterators and forks valid", async () => {
    await using runtime = await createTestRuntime(sleeper);
    const thread = runtime.thread({ principal: "ada" });
    const run = await thread.send("go", { idempotencyKey: "key" });
    const events = Array.fromAsync(run);
    const pausedIterator = run[Symbol.asyncIterator]();
    await pausedIterator.next();
    const handles = [
      await runtime.run(run.id, "ada"),
      await runtime.findRunByKey("key", { principal: "ada" }),
      ...(await thread.openRuns()),
      ...(await Array.fromAsync(thread.history())),
      await run.fork(),
    ];
    for (let day = 0; day < 3; day++) {
      await runtime.restart();
      await runtime.advanceTime("1d");
    }
    expect(handles.map((handle) => handle.view().text)).toEqual(Array(5).fill("abc"));
    expect(await events).toEqual(await Array.fromAsync(run));
    expect(await Array.fromAsync(pausedIterator)).toEqual((await events).slice(1));
    expect((await thread.send("again")).threadId).toBe(thread.id);
  });

  test("discards the result of a step that finishes after the crash", async () => {
    const gate = createGate();
    const results = [];
    const effects = [() => gate.then(() => "stale"), () => "current"];
    const subject = createAgent(async (_input, ctx) => {
      results.push(await ctx.step("read", effects.shift()));
    });
    await using runtime = await createTestRuntime(subject);
    await runtime.thread().send("go");
    await runtime.restart();
    gate.release();
    await runtime.waitUntilIdle();
    expect(results).toEqual(["current"]);
  });

  test("can be called inside a step, during advanceTime", async () => {
    const keys = [];
    const subject = createAgent(async (_input, ctx) => {
      await ctx.sleep("nap", "1h");
      await ctx.step("charge", async (key) => {
        if (keys.push(key) === 1) await runtime.restart();
      });
      await ctx.sleep("again", "1h");
    });
    await using runtime = await createTestRuntime(subject);
    const run = await runtime.thread().send("go");
    await runtime.advanceTime("2h");
    expect([run.status, keys]).toEqual(["completed", [keys[0], keys[0]]]);
  });

  test("deploys a new version, which migrates a waiting run", async () => {
    const createVersion = (channels, wait, options) =>
      agent({
        name: "test",
        graph: graph(channels)
          .nodes({ wait })
          .edges({ [START]: "wait", wait: END }),
        ...options,
      });
    const wait = (_state, ctx) => ctx.sleep("nap", "1d");
    const first = createVersion({ city: value("Oslo") }, wait, { version: "1", input: () => ({ city: "Rome" }) });
    const second = createVersion({ cities: list() }, wait, {
      version: "2",
      migrate: ({ city }) => ({ cities: [city] }),
    });
    await using runtime = await createTestRuntime(first);
    const thread = runtime.thread();
    await thread.send("go");
    await runtime.restart(second);
    await runtime.advanceTime("1d");
    expect([runtime.agent, await thread.state()]).toEqual([second, { cities: ["Rome"] }]);
    await expect(runtime.restart({ ...second, name: "other" })).rejects.toThrow('an agent named "test"');
  });

  test("recovers from a version that cannot start", async () => {
    await using runtime = await createTestRuntime(sleeper);
    const run = await runtime.thread().send("go");
    await expect(runtime.restart({ ...sleeper, schedules: [{ cron: "x", message: "" }] })).rejects.toThrow("schedules");
    await runtime.restart();
    await runtime.advanceTime("3d");
    expect(run.status).toBe("completed");
  });
});

describe("errors", () => {
  test("a step that hangs rejects each wait with the run's id, and does not block close", async () => {
    const subject = createAgent((_input, ctx) => ctx.step("hang", waitForever));
    await using runtime = await createTestRuntime(subject, { timeoutMs: 50 });
    const run = await runtime.thread().send("go");
    const message = `The run "${run.id}" is still working after 50 ms`;
    await expect(runtime.advanceTime("1d")).rejects.toThrow(message);
    await expect(runtime.waitUntilIdle()).rejects.toThrow(message);
    await expect(run.settled()).rejects.toThrow(message);
  });

  test("settled on a suspended run names advanceTime", async () => {
    await using runtime = await createTestRuntime(sleeper, { timeoutMs: 200 });
    await expect((await runtime.thread().send("go")).settled()).rejects.toThrow(/still suspended.*advanceTime/);
  });

  test("an agent's exception is logged and listed", async () => {
    const error = new TypeError("secret");
    const logger = createRecordingLogger();
    const subject = createAgent(() => Promise.reject(error));
    await using runtime = await createTestRuntime(subject, { logger });
    const { failure } = await (await runtime.thread().send("go")).settled();
    expect(failure.message).not.toContain("secret");
    expect(runtime.errors).toEqual([error]);
    expect(logger.lines).toContainEqual(expect.objectContaining({ fields: expect.objectContaining({ err: error }) }));
  });

  test("invalid arguments are named", async () => {
    expect(() => createTestRuntime(() => "")).toThrow("takes the result of agent(), not a function");
    expect(() => createTestRuntime(sleeper, { now: "never" })).toThrow('Invalid time "never"');
    expect(() => createTestRuntime(sleeper, { timeoutMs: 0 })).toThrow("timeoutMs");
    const invalidAgent = { ...sleeper, schedules: [{ cron: "x", message: "" }] };
    await expect(createTestRuntime(invalidAgent)).rejects.toThrow("schedules[0]");
    await expect(createTestRuntime(invalidAgent).thread().send("go")).rejects.toThrow("schedules[0]");
  });

  test("a closed runtime rejects calls", async () => {
    const runtime = await createTestRuntime(sleeper);
    await runtime.close();
    for (const call of [() => runtime.advanceTime(1), () => runtime.restart(), () => runtime.thread().send("go")]) {
      await expect(call()).rejects.toMatchObject({ code: "unavailable" });
    }
  });
});

test("the factory's result works without await", async () => {
  await using runtime = createTestRuntime(sleeper);
  const [thread, runs] = [runtime.thread(), runtime.runs()];
  expect(await runs).toMatchObject({ total: 0 });
  const run = await thread.send("go");
  await runtime.advanceTime("3d");
  expect([run.threadId, run.status, runtime.load.working]).toEqual([thread.id, "completed", 0]);
});
