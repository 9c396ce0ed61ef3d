// Waits and scheduled messages during outages, shutdowns, snapshots, forks and deletions.
import { describe, expect, test } from "vitest";
import { agent, END, START } from "../../src/index.ts";
import { logGraph } from "../graph/fixtures.ts";
import { createGate, storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import {
  createEnvironment,
  createUnreliableStore,
  DAY_MS,
  HOUR_MS,
  SECOND_MS,
  startWaitingRun,
  waitForStatus,
} from "./environment.ts";

/** For the message "go", opens one wait of each kind and schedules a message. */
async function waitForEverything({ text }, ctx) {
  if (text !== "go") return text;
  await ctx.scheduleMessage("reminder", { after: "1d", message: "reminder" });
  const results = await Promise.all([
    ctx.sleep("timer", "1d"),
    ctx.waitForEvent("event", { name: "paid" }),
    ctx.approve("role", { title: "Go?", role: "manager", timeout: "1d" }),
  ]);
  return JSON.stringify(results);
}

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  test.each(["claimWork", "append"])("work that comes due as %s fails is done once, after the outage", async (name) => {
    const store = createUnreliableStore(createStore());
    const environment = createEnvironment(store, waitForEverything);
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    environment.now += DAY_MS;
    await (await environment.open({ resume: false })).sendEvent("paid", 7);
    store.failingMethod = name;
    await runtime.processDueWork();
    expect(store.rejectionCount).toBeGreaterThan(0);
    store.failingMethod = undefined;
    await environment.advanceTime(5 * SECOND_MS, runtime);
    await environment.expectCompleted(run, "[null,7,false]");
    expect((await runtime.runs()).total).toBe(2);
    expect(run.events().filter(({ type }) => type === "recorded")).toHaveLength(3);
    expect(environment.logger.lines.filter(({ level }) => level === "error")).toEqual([]);
  });

  test("a timer that comes due during a shutdown is handled by the next process", async () => {
    const gate = createGate();
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      await Promise.all([ctx.sleep("timer", "1h"), ctx.step("slow", () => gate)]);
      return "resumed";
    });
    const first = await environment.open();
    const run = await first.thread().send("go");
    await waitUntil(async () => (await environment.listWorkItems(run)).length === 1);
    const closing = first.close();
    await environment.advanceTime(HOUR_MS, first);
    gate.release();
    await closing;
    await expect(first.sendEvent("paid")).rejects.toMatchObject({ code: "unavailable" });
    await environment.expectCompleted(await (await environment.open()).run(run.id), "resumed");
  });

  test("waits and scheduled messages are restored from a snapshot", async () => {
    const environment = createEnvironment(createStore(), waitForEverything);
    const first = await environment.open();
    const { id, threadId } = await startWaitingRun(first);
    for (let index = 0; index < 3; index++) {
      await (await first.thread({ id: threadId }).send("x".repeat(40_000))).settled();
    }
    await first.close();
    expect(await (await environment.connect()).readSnapshot({ principal: "local", threadId })).toBeDefined();
    const second = await environment.open();
    await second.answerApproval((await second.approvals()).items[0].id, true);
    await second.sendEvent("paid", 7);
    await environment.advanceTime(DAY_MS, second);
    await environment.expectCompleted(await second.run(id), "[null,7,true]");
    expect((await second.runs()).total).toBe(5);
  });

  test("a fork keeps completed waits, opens its own, and schedules no message again", async () => {
    const flow = logGraph
      .nodes({
        async first(_state, ctx) {
          await ctx.scheduleMessage("reminder", { after: "30d", message: "reminder" });
          return { log: [await ctx.waitForEvent("event", { name: "paid" })] };
        },
        second: ({ log }, ctx) => ctx.sleep("timer", "1d").then(() => ctx.say(String(log))),
      })
      .edges({ [START]: "first", first: "second", second: END });
    const environment = createEnvironment(
      createStore(),
      agent({ name: "test", graph: flow, input: () => ({}), output: () => undefined }),
    );
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await runtime.sendEvent("paid", "first");
    await runtime.processDueWork();
    await waitForStatus(run, "suspended");
    await runtime.sendEvent("paid", "second");
    environment.now += HOUR_MS;
    const fork = await waitForStatus(await run.fork(1), "suspended");
    await environment.advanceTime(DAY_MS - HOUR_MS, runtime);
    await waitForStatus(run, "completed");
    expect(fork.status).toBe("suspended");
    await environment.advanceTime(HOUR_MS, runtime);
    await environment.expectCompleted(fork, "first");
  });

  test("prune keeps a thread with a suspended run or a scheduled message", async () => {
    const environment = createEnvironment(createStore(), waitForEverything);
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    const prune = () => runtime.prune(new Date(environment.now + HOUR_MS));
    expect(await prune()).toBe(0);
    await run.cancel();
    expect(await prune()).toBe(0);
    await environment.advanceTime(DAY_MS, runtime);
    await waitUntil(async () => (await runtime.runs({ status: "completed" })).total === 1);
    expect(await prune()).toBe(1);
  });

  test.each([
    ["thread.delete", (runtime, id) => runtime.thread({ id }).delete()],
    ["erasePrincipal", (runtime) => runtime.erasePrincipal("local")],
  ])("%s in another process removes all waits and scheduled messages", async (_method, deleteData) => {
    const environment = createEnvironment(createStore(), waitForEverything);
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    const [approval] = (await runtime.approvals()).items;
    await deleteData(await environment.open({ resume: false }), run.threadId);
    expect(await runtime.countScheduledWork()).toMatchObject({ scheduledCount: 0 });
    expect((await runtime.sendEvent("paid")).status).toBe("buffered");
    await expect(runtime.answerApproval(approval.id, true)).rejects.toMatchObject({ code: "not_found" });
    await environment.advanceTime(DAY_MS, runtime);
    expect((await runtime.threads()).items).toEqual([]);
  });

  describe("with resume: false", () => {
    const WAITS = {
      suspended: (ctx) => ctx.sleep("timer", "1d"),
      paused: (ctx) => ctx.approve("go", { title: "Go?", timeout: "1d" }),
    };
    const waitByStatus = ({ text }, ctx) => WAITS[text](ctx).then(() => "resumed");

    test.each(Object.keys(WAITS))("each process resumes its own %s run in a reused thread", async (status) => {
      const environment = createEnvironment(createStore(), waitByStatus);
      for (let processCount = 0; processCount < 2; processCount++) {
        const runtime = await environment.open({ resume: false });
        const run = await waitForStatus(await runtime.thread({ id: "thread" }).send(status), status);
        await environment.advanceTime(DAY_MS, runtime);
        await environment.expectCompleted(run, "resumed");
        await runtime.close();
      }
    });

    test("a process leaves the waits of other processes alone", async () => {
      const environment = createEnvironment(createStore(), waitByStatus);
      const first = await environment.open();
      const { id } = await startWaitingRun(first, "suspended", "suspended");
      await first.close();
      const second = await environment.open({ resume: false });
      await environment.advanceTime(DAY_MS, second);
      expect((await second.run(id)).status).toBe("suspended");
    });
  });
});
