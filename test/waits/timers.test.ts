import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { agent, END, graph, list, messages, START, subgraph } from "../../src/index.ts";
import { tool, toolNode } from "../../src/tools/index.ts";
import { createSingleNodeGraph, logGraph } from "../graph/fixtures.ts";
import { createGate, storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createEnvironment, DAY_MS, HOUR_MS, START_TIME, startWaitingRun, waitForStatus } from "./environment.ts";

const toAgent = (flow, input = () => ({})) => agent({ name: "test", graph: flow, input, output: () => undefined });

function wrapInSubgraph(child, options = {}) {
  return logGraph.nodes({ child: subgraph(child) }, { child: options }).edges({ [START]: "child", child: END });
}

/** Each returns an agent that calls `body` with a `ctx`, and says its result. */
const AGENT_FACTORIES = {
  "a function": (body) => (_input, ctx) => body(ctx),
  "a nested step": (body) => (_input, ctx) => ctx.step("outer", () => ctx.step("inner", () => body(ctx))),
  "a node with a timeout": (body) =>
    toAgent(createSingleNodeGraph(async (_state, ctx) => ctx.say(await body(ctx)), { timeoutMs: 5000 })),
  "a nested subgraph": (body) =>
    toAgent(wrapInSubgraph(wrapInSubgraph(createSingleNodeGraph(async (_state, ctx) => ctx.say(await body(ctx)))))),
  "a tool": (body) => {
    const wait = tool({ description: "", input: z.object({}), run: (_input, ctx) => body(ctx) });
    const flow = graph({ messages: messages() })
      .nodes({ tools: toolNode({ wait }), report: (state, ctx) => ctx.say(state.messages.at(-1).content) })
      .edges({ [START]: "tools", tools: "report", report: END });
    const toolCalls = [{ id: "0", name: "wait", input: {} }];
    return toAgent(flow, () => ({ messages: [{ role: "assistant", content: "", toolCalls }] }));
  },
};

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  test.each(Object.keys(AGENT_FACTORIES))("each kind of wait in %s survives a restart", async (kind) => {
    const environment = createEnvironment(
      createStore(),
      AGENT_FACTORIES[kind](async (ctx) => {
        await ctx.memory.set("count", ((await ctx.memory.get("count")) ?? 0) + 1);
        await ctx.sleep("delay", "1d");
        const payload = await ctx.waitForEvent("event", { name: "paid" });
        const isApproved = await ctx.approve("role", { title: "Refund?", role: "manager" });
        const answer = await ctx.ask("deadline", { prompt: "Why?", role: "manager", timeout: "1h" });
        return `${payload} ${isApproved} ${answer} ${await ctx.memory.get("count")}`;
      }),
    );
    let runtime = await environment.open();
    const { id } = await startWaitingRun(runtime);
    const actions = [
      () => environment.advanceTime(DAY_MS, runtime),
      () => runtime.sendEvent("paid", 7).then(() => runtime.processDueWork()),
      async () => runtime.answerApproval((await runtime.approvals()).items[0].id, true),
      () => environment.advanceTime(HOUR_MS, runtime),
    ];
    for (const action of actions) {
      await waitForStatus(await runtime.run(id), "suspended");
      await runtime.close();
      runtime = await environment.open();
      await action();
    }
    await environment.expectCompleted(await runtime.run(id), "7 true undefined 1");
  });

  test("a sleep holds no slot and blocks no later message", async () => {
    const environment = createEnvironment(createStore(), ({ text }, ctx) =>
      text === "sleep" ? ctx.sleep("delay", "3d").then(() => "resumed") : text,
    );
    const runtime = await environment.open({ limits: { maxRuns: 1 } });
    const thread = runtime.thread();
    const run = await thread.send("sleep");
    expect((await (await thread.send("hello")).settled()).text).toBe("hello");
    await environment.advanceTime(3 * DAY_MS - 1, runtime);
    expect(run.status).toBe("suspended");
    await environment.advanceTime(1, runtime);
    await environment.expectCompleted(run, "resumed");
  });

  test("a sleep ends by the system's clock", async () => {
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      const startTime = await ctx.step("start", () => Date.now());
      await ctx.sleep("delay", 30);
      return String(Date.now() - startTime >= 30);
    });
    await environment.expectCompleted(await (await environment.open({ clock: undefined })).thread().send("go"), "true");
  });

  test("a node's timeout does not count a wait, and applies again after it", async () => {
    const node = async (_state, ctx) => {
      await ctx.sleep("delay", "1d");
      ctx.say("resumed");
      await ctx.step("slow", () => sleep(60_000, undefined, { signal: ctx.signal }));
    };
    const flow = wrapInSubgraph(createSingleNodeGraph(node, { timeoutMs: 300 }), { timeoutMs: 300 });
    const environment = createEnvironment(createStore(), toAgent(flow));
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await sleep(400);
    expect(run.status).toBe("suspended");
    await environment.advanceTime(DAY_MS, runtime);
    expect(await run.settled()).toMatchObject({ text: "resumed", failure: { code: "timeout" } });
  });

  test("the earlier of two overdue timers wins a race, even if a crashed process has claimed it", async () => {
    const environment = createEnvironment(createStore(), (_input, ctx) =>
      Promise.race([ctx.sleep("b", "2d").then(() => "later"), ctx.sleep("a", "1d").then(() => "earlier")]),
    );
    const first = await environment.open();
    const { id } = await startWaitingRun(first);
    await first.close();
    environment.now += 3 * DAY_MS;
    await environment.abandonDueItems(1);
    await environment.expectCompleted(await (await environment.open()).run(id), "earlier");
  });

  test("a node that does I/O after winning a race continues after a restart, though the loser never completes", async () => {
    const gate = createGate();
    let winCount = 0;
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      await Promise.race([ctx.sleep("timer", "1h"), ctx.waitForEvent("event", { name: "never" })]);
      winCount++;
      await gate;
      return "done";
    });
    const first = await environment.open();
    const run = await startWaitingRun(first);
    await environment.advanceTime(HOUR_MS, first);
    await waitUntil(() => winCount === 1 && run.status === "suspended");
    await environment.advanceTime(HOUR_MS, first);
    expect(winCount).toBe(1);
    await first.close();
    gate.release();
    const second = await environment.open();
    await environment.advanceTime(DAY_MS, second);
    await environment.expectCompleted(await second.run(run.id), "done");
  });

  test("a node that awaits a second operation is replayed only once after a restart", async () => {
    let executionCount = 0;
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      executionCount++;
      await Promise.all([ctx.sleep("timer", "1h"), ctx.waitForEvent("event", { name: "never" })]);
    });
    const first = await environment.open();
    const firstRun = await startWaitingRun(first);
    await environment.advanceTime(HOUR_MS, first);
    await waitForStatus(firstRun, "suspended");
    await first.close();
    const second = await environment.open();
    await environment.advanceTime(DAY_MS, second);
    const run = await second.run(firstRun.id);
    await waitUntil(() => executionCount === 2 && run.status === "suspended");
    expect(await environment.listWorkItems(run)).toMatchObject([{ eventName: "never" }]);
  });

  test("waits that a node does not await are withdrawn when it returns", async () => {
    const flow = logGraph
      .nodes({
        async first(_state, ctx) {
          void ctx.sleep("timer", "1h");
          void ctx.waitForEvent("event", { name: "paid" });
          void ctx.approve("role", { title: "Go?", role: "manager", timeout: "1h" });
          await ctx.step("commit", () => {});
        },
        second: (_state, ctx) => ctx.sleep("timer", "1d"),
      })
      .edges({ [START]: "first", first: "second", second: END });
    const environment = createEnvironment(createStore(), toAgent(flow));
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    expect(await environment.listWorkItems(run)).toMatchObject([{ dueAt: START_TIME + DAY_MS }]);
    expect((await runtime.sendEvent("paid")).status).toBe("buffered");
    await environment.advanceTime(DAY_MS, runtime);
    await environment.expectCompleted(run, "");
  });

  test("a node that returns while its run is suspended completes the run", async () => {
    const gate = createGate();
    const environment = createEnvironment(createStore(), (_input, ctx) =>
      Promise.race([ctx.sleep("timer", "1d"), gate]).then(() => "done"),
    );
    const run = await startWaitingRun(await environment.open());
    gate.release();
    await environment.expectCompleted(run, "done");
  });

  test("a question that is asked while the run is suspended pauses it", async () => {
    const gate = createGate();
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      const deadline = ctx.sleep("deadline", "1d");
      await gate;
      return String(await Promise.race([ctx.approve("go", { title: "Go?" }), deadline]));
    });
    const run = await startWaitingRun(await environment.open());
    gate.release();
    await waitForStatus(run, "paused");
    await run.answer(run.view().questions[0].id, true);
    await environment.expectCompleted(run, "true");
  });

  test("a timer and an event complete while their run works, and another process leaves them to its owner", async () => {
    const gate = createGate();
    let stepCount = 0;
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      const step = ctx.step("slow", () => {
        stepCount++;
        return gate;
      });
      const [, payload] = await Promise.all([ctx.sleep("timer", "1h"), ctx.waitForEvent("event", { name: "paid" })]);
      ctx.say(String(payload));
      await step;
    });
    const [owner, other] = [await environment.open(), await environment.open()];
    const run = await owner.thread().send("go");
    await waitUntil(async () => (await environment.listWorkItems(run)).length === 2);
    await other.sendEvent("paid", 7);
    await environment.advanceTime(HOUR_MS, other);
    await owner.processDueWork();
    await waitUntil(() => run.view().text === "7");
    expect(run.status).toBe("working");
    gate.release();
    await environment.expectCompleted(run, "7");
    expect(stepCount).toBe(1);
  });

  test("timers complete while their run is queued behind another run", async () => {
    const gate = createGate();
    const environment = createEnvironment(createStore(), async ({ text }, ctx) => {
      if (text === "block") return ctx.step("block", () => gate);
      await Promise.all([ctx.sleep("a", "1h"), ctx.sleep("b", "2h")]);
      return "resumed";
    });
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await waitForStatus(await runtime.thread({ id: run.threadId }).send("block"), "working");
    await environment.advanceTime(HOUR_MS, runtime);
    expect(run.status).toBe("submitted");
    await environment.advanceTime(HOUR_MS, runtime);
    gate.release();
    await environment.expectCompleted(run, "resumed");
  });

  test("many parallel timers all complete, in order of due time", async () => {
    const delaysMs = Array.from({ length: 600 }, (_, index) => ((index * 7) % 600) + 1);
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      const completedDelaysMs = [];
      await Promise.all(delaysMs.map((ms) => ctx.sleep(String(ms), ms).then(() => completedDelaysMs.push(ms))));
      return String(completedDelaysMs);
    });
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await environment.advanceTime(HOUR_MS, runtime);
    await environment.expectCompleted(run, String(delaysMs.toSorted((a, b) => a - b)));
  });

  test("retry backoff is a timer that survives a restart, and keeps the attempt count", async () => {
    const attemptTimes = [];
    const node = () => {
      attemptTimes.push(environment.now);
      throw new Error("unreachable");
    };
    const retry = { attempts: 3, delayMs: HOUR_MS, maxDelayMs: HOUR_MS };
    const environment = createEnvironment(
      createStore(),
      toAgent(wrapInSubgraph(createSingleNodeGraph(node, { retry }))),
    );
    let runtime = await environment.open();
    const { id } = await startWaitingRun(runtime);
    for (let retryCount = 0; retryCount < 2; retryCount++) {
      await waitForStatus(await runtime.run(id), "suspended");
      await runtime.close();
      runtime = await environment.open();
      await environment.advanceTime(HOUR_MS / 2 - 1, runtime);
      expect(attemptTimes).toHaveLength(retryCount + 1);
      await environment.advanceTime(HOUR_MS / 2 + 1, runtime);
    }
    const run = await waitForStatus(await runtime.run(id), "failed");
    expect(attemptTimes).toEqual([0, 1, 2].map((hours) => START_TIME + hours * HOUR_MS));
    expect(await environment.listWorkItems(run)).toEqual([]);
  });

  test("a retry does not repeat a wait that has completed", async () => {
    let attemptCount = 0;
    const node = async (_state, ctx) => {
      const payload = await ctx.waitForEvent("event", { name: "paid" });
      await ctx.step("flaky", () => {
        attemptCount++;
        if (attemptCount === 1) throw new Error("unreachable");
      });
      ctx.say(String(payload));
    };
    const flow = createSingleNodeGraph(node, { retry: { attempts: 2, delayMs: 0 } });
    const environment = createEnvironment(createStore(), toAgent(flow));
    const runtime = await environment.open();
    await runtime.sendEvent("paid", 7);
    await environment.expectCompleted(await runtime.thread().send("go"), "7");
  });

  test("parallel nodes wait independently, and one that fails ends the waits of the others", async () => {
    const flow = graph({ log: list<string>() })
      .nodes({
        short: (_state, ctx) => ctx.sleep("timer", "1h").then(() => Promise.reject(new Error("failed"))),
        long: (_state, ctx) => ctx.sleep("timer", "1d"),
      })
      .edges({ [START]: ["short", "long"], short: END, long: END });
    const environment = createEnvironment(createStore(), toAgent(flow));
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    expect(await environment.listWorkItems(run)).toHaveLength(2);
    await environment.advanceTime(HOUR_MS, runtime);
    await waitForStatus(run, "failed");
    expect(await environment.listWorkItems(run)).toEqual([]);
  });
});
