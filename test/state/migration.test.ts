import { describe, expect, test } from "vitest";
import { agent, END, graph, list, messages, reducer, START, subgraph, value } from "../../src/index.ts";
import { createGate, waitForever } from "../support/runtime.ts";
import { createSequence, deployAgent, requestApproval } from "./helpers.ts";

const add = (sum, amount) => sum + amount;
const matchChangeError = (pattern: RegExp) => ({ code: "graph_changed", message: expect.stringMatching(pattern) });

function createRefundGraph(name: string, otherChannels = {}) {
  return createSequence(
    { [name]: value(0), ...otherChannels },
    {
      quote: (_state, ctx) => ({ [name]: Number.parseInt(ctx.input.text, 10) }),
      async refund(state, ctx) {
        if (await requestApproval(ctx)) ctx.say(`Refunded ${state[name]}`);
      },
    },
  );
}

const version1 = agent({ name: "test", version: "1", graph: createRefundGraph("amount") });
const renamed = agent({ name: "test", version: "2", graph: createRefundGraph("total") });
const renameAmount = ({ amount, ...rest }) => ({ ...rest, total: amount });
const version2 = agent({ name: "test", version: "2", graph: createRefundGraph("total"), migrate: renameAmount });

/** Stores one run for each of `updates` under `oldChannels`, and then deploys `newChannels`. */
async function changeChannels(oldChannels, updates, newChannels, migrate = undefined) {
  const write = (_state, ctx) => updates[Number(ctx.input.text)];
  const createAgent = (channels, options) =>
    agent({ name: "test", graph: createSequence(channels, { write }), input: () => undefined, ...options });
  const deployment = await deployAgent(createAgent(oldChannels, { version: "1" }));
  for (const index of updates.keys()) await deployment.send(String(index));
  await deployment.deploy(createAgent(newChannels, { version: "2", migrate }));
  return deployment;
}

describe("without migrate", () => {
  test.each([
    ["a rollback", version1],
    ["a fix", version2],
  ])("a rename is rejected, and the paused run continues after %s", async (_name, nextAgent) => {
    const deployment = await deployAgent(version1);
    const run = await deployment.send("250");
    await deployment.deploy(renamed);
    const error = matchChangeError(/"amount".*"total".*`version`.*`migrate`/);
    await expect(deployment.approve(run)).rejects.toMatchObject(error);
    await expect(deployment.send("1")).rejects.toMatchObject(error);
    await expect(deployment.thread.state()).rejects.toMatchObject(error);
    await deployment.deploy(nextAgent);
    expect((await deployment.approve(run)).text).toBe("Refunded 250");
  });

  test("a cancellation under an incompatible graph loses nothing", async () => {
    const deployment = await deployAgent(version1);
    const keptRun = await deployment.send("30");
    const cancelledRun = await deployment.send("50");
    await deployment.deploy(renamed);
    await deployment.cancel(cancelledRun);
    await deployment.deploy(version1);
    expect((await deployment.approve(keptRun)).text).toBe("Refunded 30");
    expect(await deployment.thread.state()).toEqual({ amount: 50 });
  });

  test.each([
    ["adding a channel", { a: value(0) }, { a: value(0), b: value(7) }, { a: 2, b: 7 }],
    ["removing a channel", { a: value(0), b: value(0) }, { b: value(0) }, { b: 0 }],
    ["renaming a channel that has no data", { a: value(0), b: value(0) }, { a: value(0), c: value(1) }, { a: 2, c: 1 }],
    ["a change of kind that keeps the value", { a: value(0) }, { a: reducer(0, Math.max) }, { a: 2 }],
  ])("%s is compatible", async (_name, oldChannels, newChannels, expectedState) => {
    const deployment = await changeChannels(oldChannels, [{ a: 1 }, { a: 2 }], newChannels);
    expect((await deployment.send("none")).status).toBe("completed");
    expect(await deployment.thread.state()).toEqual(expectedState);
  });

  test.each([
    ["value to reducer", value(0), reducer(0, add), [1, 2]],
    ["reducer to value", reducer(0, add), value(0), [1, 2]],
    ["list to value", list(), value([]), [[1], [2]]],
    ["value to list", value([]), list(), [[1], [2]]],
    ["list to messages", list(), messages(), [[1]]],
  ])("a change from %s that alters the value is rejected", async (_name, oldChannel, newChannel, updates) => {
    const writes = updates.map((a) => ({ a }));
    const deployment = await changeChannels({ a: oldChannel }, writes, { a: newChannel });
    await expect(deployment.send("none")).rejects.toMatchObject(matchChangeError(/channel "a"/));
  });
});

describe("with migrate", () => {
  test("the old state is rebuilt by the old kinds and initial values", async () => {
    const message = { id: "m", role: "user", content: "new" };
    const deployment = await changeChannels(
      { last: value(0), unset: value("old"), log: list(["start"]), sum: reducer(10, add), chat: messages() },
      [
        { last: 1, log: ["a"], sum: 1, chat: [{ ...message, content: "old" }] },
        { last: 2, log: ["b"], sum: 2, chat: [message] },
      ],
      { old: value(null), fresh: value("initial") },
      (old, fromVersion) => ({ old: { ...old, fromVersion }, fresh: undefined }),
    );
    const old = { last: 2, unset: "old", log: ["start", "a", "b"], sum: 13, chat: [message], fromVersion: "1" };
    expect(await deployment.thread.state()).toEqual({ old, fresh: "initial" });
    expect(Object.isFrozen((await deployment.thread.state()).old)).toBe(true);
    await deployment.send("none");
    expect(await deployment.thread.state()).toEqual({ old, fresh: "initial" });
  });

  test("a large reducer channel is readable only while it stays declared", async () => {
    const text = reducer("", add);
    const updates = [{ text: "a" }, { text: "b".repeat(5000) }];
    const migrate = (state) => ({ size: state.text.length });
    const dropped = await changeChannels({ text }, updates, { size: value(0) }, migrate);
    await expect(dropped.send("none")).rejects.toMatchObject(matchChangeError(/"text".*declared/));
    const unread = await changeChannels({ text }, updates, { size: value(0) }, () => ({}));
    expect(await unread.thread.state()).toEqual({ size: 0 });
    const kept = await changeChannels({ text }, updates, { text, size: value(0) }, migrate);
    expect(await kept.thread.state()).toEqual({ text: "", size: 5001 });
  });

  test.each([
    ["an unknown key", (state) => state, /"a".*not a channel/],
    ["a value of the wrong kind", () => ({ b: 1 }), /list\(\) channel "b"/],
    ["a promise", async () => ({}), /plain object, not a Promise/],
    ["a value that is not JSON", () => ({ b: [new Date()] }), /b\[0\] is a Date/],
  ])("a result with %s is rejected", async (_name, migrate, pattern) => {
    const deployment = await changeChannels({ a: value(0) }, [{ a: 1 }], { b: list() }, migrate);
    await expect(deployment.send("none")).rejects.toMatchObject(matchChangeError(pattern));
  });

  test.each([
    ["no snapshot", ""],
    ["a snapshot", "x".repeat(70_000)],
  ])("paused runs keep their own state through two migrations, with %s", async (_name, padding) => {
    const version3 = agent({
      name: "test",
      version: "3",
      graph: createRefundGraph("cents"),
      migrate: (state, fromVersion) => ({ cents: 100 * (fromVersion === "1" ? state.amount : state.total) }),
    });
    const deployment = await deployAgent(version1);
    const runs = [await deployment.send("1"), await deployment.send("2"), await deployment.send(`3 ${padding}`)];
    await deployment.deploy(version2);
    expect((await deployment.approve(runs[1])).text).toBe("Refunded 2");
    const laterRun = await deployment.send(`4 ${padding}${padding}`);
    await deployment.deploy(version3);
    expect((await deployment.approve(runs[0])).text).toBe("Refunded 100");
    await deployment.deploy(version3);
    expect((await deployment.approve(runs[2])).text).toBe("Refunded 300");
    expect((await deployment.approve(laterRun)).text).toBe("Refunded 400");
    expect(await deployment.thread.state()).toEqual({ cents: 400 });
    expect(await (await deployment.getRun(runs[0].id)).state(1)).toEqual({ cents: 100 });
  });

  test("a paused run is migrated from the last version that its thread was used with", async () => {
    const deployment = await deployAgent(version1);
    const run = await deployment.send("250");
    await deployment.deploy(
      agent({ name: "test", version: "1.1", graph: createRefundGraph("amount", { log: list() }) }),
    );
    await deployment.approve(await deployment.send("1"));
    const migrate = (state, fromVersion) => ({ total: `${state.amount} from ${fromVersion}` });
    await deployment.deploy(agent({ name: "test", version: "2", graph: createRefundGraph("total"), migrate }));
    expect((await deployment.approve(run)).text).toBe("Refunded 250 from 1.1");
  });

  test("the steps and forks of an earlier run are migrated", async () => {
    const deployment = await deployAgent(version1);
    await deployment.approve(await deployment.send("7"));
    const { id } = await deployment.approve(await deployment.send("250"));
    await deployment.deploy(version2);
    const run = await deployment.getRun(id);
    expect([await run.state(0), await run.state(1)]).toEqual([{ total: 7 }, { total: 250 }]);
    for (const step of [undefined, 0, 1]) {
      const fork = await run.fork(step);
      await fork.settled();
      expect((await deployment.approve(fork)).text).toBe("Refunded 250");
      expect(await fork.state()).toEqual({ total: 250 });
    }
  });

  test("a run that is recovered after a crash is migrated, and its writes reach the thread once", async () => {
    const hasCommitted = createGate();
    const createGraph = (name, finish) =>
      createSequence({ [name]: reducer(1, add) }, { charge: () => ({ [name]: 10 }), finish });
    const hang = () => {
      hasCommitted.release();
      return waitForever();
    };
    const deployment = await deployAgent(agent({ name: "test", version: "1", graph: createGraph("amount", hang) }));
    const { id } = await deployment.thread.send("go");
    await hasCommitted;
    await deployment.crash();
    const nextGraph = createGraph("total", (state) => ({ total: state.total * 100 }));
    await deployment.deploy(agent({ name: "test", version: "2", graph: nextGraph, migrate: renameAmount }));
    expect((await (await deployment.getRun(id)).settled()).status).toBe("completed");
    expect(await deployment.thread.state()).toEqual({ total: 1111 });
  });

  test("a finished parallel task is replayed with the new channels, without repeating its step", async () => {
    let chargeCount = 0;
    const createAgent = (name, options) =>
      agent({
        name: "test",
        ...options,
        graph: graph({ [name]: value(0) })
          .nodes({
            charge: async (_state, ctx) => ({ [name]: await ctx.step("charge", () => 250 + chargeCount++) }),
            ask: async (_state, ctx) => void (await requestApproval(ctx)),
          })
          .edges({ [START]: ["charge", "ask"], charge: END, ask: END }),
      });
    const deployment = await deployAgent(createAgent("amount", { version: "1" }));
    const run = await deployment.send("go");
    await deployment.deploy(createAgent("total", { version: "2" }));
    await expect(deployment.approve(run)).rejects.toMatchObject(matchChangeError(/"amount"/));
    await deployment.deploy(createAgent("total", { version: "2", migrate: renameAmount }));
    await deployment.approve(run);
    expect(await deployment.thread.state()).toEqual({ total: 250 });
  });

  test("a channel that paused runs use as scratch stays their own", async () => {
    const flow = createSequence(
      { draft: value("") },
      {
        write: (_state, ctx) => ({ draft: ctx.input.text }),
        revise: async (state, ctx) => ({ draft: `${state.draft} ${await requestApproval(ctx)}` }),
      },
    );
    const options = { name: "test", graph: flow, output: ({ draft }) => draft };
    const deployment = await deployAgent(agent({ ...options, version: "1" }));
    const runs = [await deployment.send("a"), await deployment.send("b")];
    await deployment.deploy(agent({ ...options, version: "2", migrate: (state) => state }));
    expect((await deployment.approve(runs[0])).text).toBe("a true");
    expect((await deployment.approve(runs[1])).text).toBe("b true");
  });
});

describe("an unfinished subgraph", () => {
  const createAgent = (channels, child, options = {}) =>
    agent({ name: "test", version: "1", graph: createSequence(channels, { child: subgraph(child) }), ...options });

  test.each([
    ["a renamed private channel", {}, {}, "total", undefined],
    ["a renamed private channel, even with migrate", {}, {}, "total", (state) => state],
    ["a renamed shared channel", { amount: value(0) }, { total: value(0) }, "total", renameAmount],
    [
      "a converted shared channel",
      { amount: value(0) },
      { amount: value(0) },
      "amount",
      (s) => ({ amount: s.amount * 100 }),
    ],
  ])("blocks %s until a rollback", async (_name, oldChannels, newChannels, childChannel, migrate) => {
    const oldAgent = createAgent(oldChannels, createRefundGraph("amount"));
    const deployment = await deployAgent(oldAgent);
    const run = await deployment.send("250");
    await deployment.deploy(createAgent(newChannels, createRefundGraph(childChannel), { version: "2", migrate }));
    await expect(deployment.approve(run)).rejects.toMatchObject(matchChangeError(/"amount".*subgraph/));
    await deployment.deploy(oldAgent);
    expect((await deployment.approve(run)).text).toBe("Refunded 250");
  });

  test("continues after a migration that leaves its channels alone", async () => {
    const child = createRefundGraph("refund");
    const deployment = await deployAgent(createAgent({ amount: value(5), refund: value(0) }, child));
    const run = await deployment.send("250");
    const options = { version: "2", migrate: renameAmount };
    await deployment.deploy(createAgent({ total: value(0), refund: value(0) }, child, options));
    expect((await deployment.approve(run)).text).toBe("Refunded 250");
    expect(await deployment.thread.state()).toEqual({ total: 5, refund: 250 });
  });

  test("blocks a rename of a channel in its payload, and allows its removal", async () => {
    const createFanOut = (childChannels) =>
      agent({
        name: "test",
        graph: graph({})
          .nodes({
            child: subgraph(
              createSequence(childChannels, { ask: async (_s, ctx) => void (await requestApproval(ctx)) }),
            ),
          })
          .edges({ [START]: (_state, send) => send("child", { file: "a.ts" }), child: END }),
      });
    const deployment = await deployAgent(createFanOut({ file: value("") }));
    const run = await deployment.send("go");
    await deployment.deploy(createFanOut({ path: value("") }));
    await expect(deployment.approve(run)).rejects.toMatchObject(matchChangeError(/"child".*"file"/));
    await deployment.deploy(createFanOut({}));
    expect((await deployment.approve(run)).status).toBe("completed");
  });
});

describe("state of formats 1 and 2, which has no description", () => {
  const createStoredState = (writes) => ({ channels: undefined, writes, uncommittedWrites: [], nestedWrites: [] });
  const getUpgrader = (channels) => agent({ name: "test", graph: createSequence(channels, {}) }).program.upgrader;
  const stored = createStoredState([{ amount: 1, log: ["a"] }, { amount: 2 }]);

  test("a rename is an unwritten channel that could hold the data of a missing one", () => {
    expect(() => getUpgrader({ total: value(0), log: list() }).assertCompatible(stored)).toThrow(/"amount".*"total"/);
    expect(() => getUpgrader({ title: value(""), log: list() }).assertCompatible(stored)).not.toThrow();
  });

  test("a renamed channel is rebuilt like its replacement, unless that is ambiguous", () => {
    const migrate = (channels) => getUpgrader({ ...channels, log: list() }).migrateState(stored, renameAmount);
    expect(migrate({ total: value(0) })).toEqual({ total: 2, log: ["a"] });
    expect(migrate({ total: reducer(0, add) })).toEqual({ total: 3, log: ["a"] });
    expect(() => migrate({ total: value(0), sum: reducer(0, add) })).toThrow(/"amount".*declared/);
  });
});
