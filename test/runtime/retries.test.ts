import { describe, expect, test, vi } from "vitest";
import { memoryStore, subgraph } from "../../src/index.ts";
import { createCrashableStore } from "../support/fault-injection.ts";
import { openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import {
  answerAndSettle,
  createSingleNodeAgent,
  createSingleNodeGraph,
  filterEvents,
  startPausedRun,
} from "./helpers.ts";

const AGENT_FACTORIES = {
  "a node": (node, options) => createSingleNodeAgent({}, node, options),
  "a node in a subgraph": (node, options) =>
    createSingleNodeAgent({}, subgraph(createSingleNodeGraph({}, node, options))),
  "a subgraph": (node, options) => createSingleNodeAgent({}, subgraph(createSingleNodeGraph({}, node)), options),
};

describe.each(Object.entries(AGENT_FACTORIES))("the retry policy of %s", (_name, createAgent) => {
  test("keeps its attempt count and its backoff deadline across a crash", async () => {
    const startTimes: number[] = [];
    const node = (_state, ctx) =>
      ctx.step("call", () => {
        startTimes.push(Date.now());
        throw new Error(`failure ${startTimes.length}`);
      });
    const testAgent = createAgent(node, { retry: { attempts: 3, delayMs: 400, maxDelayMs: 400 } });
    const store = memoryStore();
    const crashableStore = createCrashableStore(store);
    const crashingRuntime = await openRuntime(testAgent, { store: crashableStore });
    const { id } = await crashingRuntime.thread().send("go");
    const peerRuntime = await openRuntime(testAgent, { store, resume: false });
    const run = await peerRuntime.run(id);
    await waitUntil(() => filterEvents(run, "retried").length > 0);
    await crashableStore.kill();
    await crashingRuntime.close({ graceMs: 0 });
    await peerRuntime.resume();

    expect((await run.settled()).status).toBe("failed");
    const retries = filterEvents(run, "retried");
    expect(retries.map(({ error }) => error.message)).toEqual(["failure 1", "failure 2"]);
    expect(startTimes).toHaveLength(3);
    // A timer can fire slightly before its time on the wall clock.
    expect(startTimes[1]).toBeGreaterThan(retries[0].retryAt - 50);
  });

  test("keeps its attempt count across a pause and a restart", async () => {
    const call = vi.fn().mockRejectedValue(new Error("down"));
    const node = async (_state, ctx) => {
      if (call.mock.calls.length > 0) await ctx.approve("again", { title: "Try again?" });
      await ctx.step("call", call);
    };
    const { restart } = await startPausedRun(createAgent(node, { retry: { attempts: 2, delayMs: 1 } }));
    expect((await answerAndSettle(await restart(), true)).status).toBe("failed");
    expect(call).toHaveBeenCalledTimes(2);
  });
});

test("each attempt at a subgraph gives its node all of its attempts", async () => {
  const call = vi.fn().mockRejectedValue(new Error("down"));
  const innerGraph = createSingleNodeGraph({}, (_state, ctx) => ctx.step("call", call), {
    retry: { attempts: 3, delayMs: 1 },
  });
  const testAgent = createSingleNodeAgent({}, subgraph(innerGraph), { retry: { attempts: 2, delayMs: 1 } });
  const run = await (await openRuntime(testAgent)).thread().send("go");
  expect((await run.settled()).status).toBe("failed");
  expect(call).toHaveBeenCalledTimes(6);
});
