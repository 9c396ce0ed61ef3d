import { statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { END, graph, list, memoryStore, messages, reducer, START, sqliteStore, value } from "../../src/index.ts";
import { createGate, createTempDirectory, openRuntime, storeFactories, waitForever } from "../support/runtime.ts";
import { createGraphAgent, createSingleNodeAgent, sendAndSettle, spyOnReads } from "./helpers.ts";

/** Builds an agent that repeats `node` while `shouldRepeat(state)` is true. */
const createLoopAgent = (channels, node, shouldRepeat) =>
  createGraphAgent(
    graph(channels)
      .nodes({ node })
      .edges({ [START]: "node", node: (state) => (shouldRepeat(state) ? "node" : END) }),
  );

/** Runs `testAgent` once. Returns the fields of the run's failure, if any, and the thread's final `state`. */
async function runWithLimits(testAgent, limits = {}) {
  const thread = (await openRuntime(testAgent, { limits })).thread();
  const { failure } = await sendAndSettle(thread, "go");
  return { ...failure, state: await thread.state() };
}

test("exceeding a limit fails the run with an error that names the limit", async () => {
  const emitForever = (_input, ctx) => {
    for (;;) ctx.say("x");
  };
  const askThreeQuestions = (_input, ctx) => Promise.all(["a", "b", "c"].map((key) => ctx.ask(key, { prompt: key })));
  const growingStateAgent = createLoopAgent(
    { out: list() },
    () => ({ out: ["x".repeat(400)] }),
    () => true,
  );
  const matchLimitError = (limitName) => ({ code: "limit_exceeded", message: expect.stringContaining(limitName) });
  expect(await runWithLimits(emitForever, { maxOutputBytes: 1000 })).toMatchObject(matchLimitError("maxOutputBytes"));
  expect(await runWithLimits(askThreeQuestions, { maxQuestions: 2 })).toMatchObject(matchLimitError("maxQuestions"));
  expect(await runWithLimits(growingStateAgent, { maxStateBytes: 1000 })).toMatchObject({
    ...matchLimitError("maxStateBytes"),
    state: { out: { length: 2 } },
  });
  expect(await runWithLimits(growingStateAgent, { maxSteps: 14 })).toMatchObject({
    code: "step_limit",
    state: { out: { length: 14 } },
  });
});

test("a repeatedly overwritten value counts toward maxStateBytes only once", async () => {
  const testAgent = createLoopAgent(
    { payload: value(""), remaining: value(20) },
    (state) => ({ payload: "x".repeat(400), remaining: state.remaining - 1 }),
    (state) => state.remaining > 0,
  );
  expect(await runWithLimits(testAgent, { maxStateBytes: 1000 })).toEqual({
    state: { payload: "x".repeat(400), remaining: 0 },
  });
});

const circularObject: Record<string, unknown> = {};
circularObject.self = circularObject;

test.each([new Date(), new Map(), 1n, Number.NaN, () => {}, [undefined], circularObject])(
  "the non-JSON state value %o is rejected with its channel and path",
  async (nonJsonValue) => {
    const testAgent = createSingleNodeAgent({ data: value({}) }, () => ({ data: { items: [nonJsonValue] } }));
    expect(await runWithLimits(testAgent)).toMatchObject({
      message: expect.stringContaining("data.items[0]"),
      state: { data: {} },
    });
  },
);

test.each(Object.entries(storeFactories))(
  "special characters and keys round-trip through the %s store",
  async (_name, createStore) => {
    const data = JSON.parse('{"__proto__": {"a": "\\u0000\\ud800\\u2028😀"}, "": [1e300, -1.5]}');
    const store = createStore();
    const testAgent = createSingleNodeAgent({ data: value({}) }, () => ({ data }));
    await sendAndSettle((await openRuntime(testAgent, { store })).thread({ id: "t" }), "go");
    const reloadedThread = (await openRuntime(testAgent, { store })).thread({ id: "t" });
    expect(JSON.stringify(await reloadedThread.state())).toBe(JSON.stringify({ data }));
  },
);

test("a node that mutates its state and input affects neither the caller's message nor another thread", async () => {
  const node = (state, ctx) => {
    expect(() => state.items.push("mutated")).toThrow(TypeError);
    ctx.say(String(state.items.length));
    ctx.input.metadata.tags.push("mutated");
  };
  const runtime = await openRuntime(createSingleNodeAgent({ items: list() }, node));
  const message = { text: "go", metadata: { tags: [] } };
  expect((await sendAndSettle(runtime.thread(), message)).text).toBe("0");
  expect((await sendAndSettle(runtime.thread(), message)).text).toBe("0");
  expect(message.metadata.tags).toEqual([]);
  const storedRun = await runtime.run((await runtime.runs()).items[0].id);
  expect((await storedRun.settled()).prompt.metadata).toEqual({ tags: [] });
});

test("maxRuns runs execute, as many are queued, the next is rejected, and paused runs do not count", async () => {
  const reply = createGate<string>();
  const runtime = await openRuntime(({ text }, ctx) => (text === "ask" ? ctx.ask("q", { prompt: "?" }) : reply), {
    limits: { maxRuns: 2 },
  });
  for (let index = 0; index < 3; index++) await sendAndSettle(runtime.thread(), "ask");
  const runs = await Promise.all(Array.from({ length: 4 }, () => runtime.thread().send("work")));
  expect(runs.map((run) => run.status)).toEqual(["working", "working", "submitted", "submitted"]);
  await expect(runtime.thread().send("work")).rejects.toMatchObject({ code: "overloaded", retryable: true });
  reply.release("done");
  for (const run of runs) expect((await run.settled()).text).toBe("done");
  expect((await runtime.runs()).total).toBe(7);
});

test("maxOpenRuns limits the paused runs of a thread", async () => {
  const runtime = await openRuntime((_input, ctx) => ctx.ask("q", { prompt: "?" }), { limits: { maxOpenRuns: 2 } });
  const thread = runtime.thread();
  await thread.send("go");
  await thread.send("go");
  await expect(thread.send("go")).rejects.toMatchObject({ code: "limit_exceeded" });
});

test("a paused run's handle stays valid after its thread is evicted from memory", async () => {
  const runtime = await openRuntime(({ text }, ctx) => (text === "ask" ? ctx.ask("q", { prompt: "?" }) : text));
  const pausedRun = await runtime.thread().send("ask");
  await Promise.all(Array.from({ length: 600 }, () => runtime.thread().send("hi")));
  await Promise.all(Array.from({ length: 100 }, () => runtime.thread().send("hi")));
  await (await runtime.run(pausedRun.id)).answer(pausedRun.view().questions[0].id, "answered");
  expect((await pausedRun.settled()).text).toBe("answered");
});

test("a long thread stores under 6 bytes per byte of text, and loads from a snapshot and later commits", async () => {
  const path = join(createTempDirectory(), "state.db");
  const testAgent = createSingleNodeAgent({ messages: messages() }, () => ({
    messages: [{ role: "assistant", content: "a".repeat(500) }],
  }));
  const firstRuntime = await openRuntime(testAgent, { store: sqliteStore(path) });
  const thread = firstRuntime.thread();
  await thread.attach();
  for (let index = 0; index < 400; index++) await sendAndSettle(thread, "u".repeat(500));
  await firstRuntime.close();
  expect(statSync(path).size / 400_000).toBeLessThan(6);

  const store = spyOnReads(sqliteStore(path));
  const reloadedThread = (await openRuntime(testAgent, { store })).thread({ id: thread.id });
  expect((await reloadedThread.state()).messages).toHaveLength(800);
  expect(store.startSequences).not.toHaveLength(0);
  expect(store.commitCount).toBeLessThan(200);
  expect(await Array.fromAsync(reloadedThread.history())).toHaveLength(400);
});

test("non-JSON state that a reducer builds is rebuilt from the log", async () => {
  const store = memoryStore();
  const testAgent = createSingleNodeAgent(
    { lengths: reducer(new Set(), (lengths, text: string) => new Set([...lengths, text.length])) },
    (_state, ctx) => ({ lengths: ctx.input.text }),
  );
  const thread = (await openRuntime(testAgent, { store })).thread({ id: "t" });
  for (const length of [70_000, 1]) await sendAndSettle(thread, "x".repeat(length));
  const reloadedThread = (await openRuntime(testAgent, { store })).thread({ id: "t" });
  expect(await reloadedThread.state()).toEqual({ lengths: new Set([70_000, 1]) });
});

test("exceeding maxOutputBytes in a callback fails the run without throwing in the callback", async () => {
  const callbackReturned = createGate<boolean>();
  const emitFromCallback = (_input, ctx) => {
    setImmediate(() => {
      ctx.say("x".repeat(2000));
      ctx.say("more");
      callbackReturned.release(true);
    });
    return waitForever();
  };
  expect(await runWithLimits(emitFromCallback, { maxOutputBytes: 1000 })).toMatchObject({ code: "limit_exceeded" });
  expect(await callbackReturned).toBe(true);
});

test("reading a run skips the commits that other runs made while it was paused, also after a snapshot", async () => {
  const path = join(createTempDirectory(), "state.db");
  const testAgent = createSingleNodeAgent({}, async (_state, ctx) => {
    ctx.say("Hello");
    if (ctx.input.text === "ask") ctx.say(await ctx.ask("name", { prompt: "Who?" }));
  });
  const firstRuntime = await openRuntime(testAgent, { store: sqliteStore(path) });
  const thread = firstRuntime.thread();
  const pausedRun = await thread.send("ask");
  const { questions } = await pausedRun.settled();
  for (let index = 0; index < 100; index++) await sendAndSettle(thread, "u".repeat(2000));
  await firstRuntime.close();

  const store = spyOnReads(sqliteStore(path));
  const secondRuntime = await openRuntime(testAgent, { store });
  const resumedRun = await secondRuntime.run(pausedRun.id);
  expect(store.commitCount).toBeLessThan(100);
  await resumedRun.answer(questions[0].id, ", Ann");
  await resumedRun.settled();
  store.commitCount = 0;
  expect((await secondRuntime.run(pausedRun.id)).view()).toMatchObject({ status: "completed", text: "Hello, Ann" });
  expect(store.commitCount).toBeLessThan(10);
});
