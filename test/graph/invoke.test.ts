import { getEventListeners } from "node:events";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { END, graph, list, reducer, route, START, value } from "../../src/index.ts";
import { waitForever } from "../support/runtime.ts";
import { buildExpectedError, createLogNode, createSingleNodeGraph, logGraph } from "./fixtures.ts";

test("a fan-out merges its writes in send order, and the next node runs once", async () => {
  const flow = graph({ topics: value<string[]>([]), notes: list<string>(), cost: reducer(0, (sum, n) => sum + n) })
    .nodes({
      plan: (_state, ctx) => ({ topics: ctx.input.text.split(",") }),
      search: async (_state, _ctx, topic: string) => {
        if (topic === "a") await yieldToEventLoop();
        return { notes: [topic.toUpperCase()], cost: 1 };
      },
      publish: () => ({ cost: 10 }),
    })
    .edges({
      [START]: "plan",
      plan: (state, send) => state.topics.map((topic) => send("search", topic)),
      search: "publish",
      publish: END,
    });
  expect(await flow.invoke({}, { message: "a,b" })).toEqual({ topics: ["a", "b"], notes: ["A", "B"], cost: 12 });
});

test("parallel nodes read the same state, and their writes merge in edge order", async () => {
  const flow = logGraph
    .nodes({
      fast: createLogNode("fast"),
      slow: async (state) => {
        await yieldToEventLoop();
        return { log: [`slow saw ${state.log.length}`] };
      },
    })
    .edges({ [START]: ["slow", "fast", "slow"], slow: END, fast: END });
  expect((await flow.invoke()).log).toEqual(["slow saw 0", "fast"]);
});

test("a router runs once after all tasks of its node, and reads their merged writes", async () => {
  const router = vi.fn((_state: object) => []);
  const flow = logGraph
    .nodes({ work: (_state, _ctx, name: string) => ({ log: [name] }) })
    .edges({ [START]: (_state, send) => [send("work", "a"), send("work", "a"), END], work: router });
  await flow.invoke();
  expect(router.mock.calls.map(([state]) => state)).toEqual([{ log: ["a", "a"] }]);
});

test("a fan-out of 10,000 tasks preserves their order", async () => {
  const items = Array.from({ length: 10_000 }, (_, index) => String(index));
  const flow = logGraph
    .nodes({ work: async (_state, _ctx, item: string) => ({ log: [item] }) })
    .edges({ [START]: (_state, send) => items.map((item) => send("work", item)), work: END });
  expect((await flow.invoke()).log).toEqual(items);
});

const countdownGraph = graph({ remaining: value(0) })
  .nodes({ decrement: (state) => ({ remaining: state.remaining - 1 }) })
  .edges({
    [START]: "decrement",
    decrement: route(["decrement", END], (state) => (state.remaining > 0 ? "decrement" : END)),
  });

test.each([
  [3, { maxSteps: 3 }],
  [10_000, {}],
])("a run may take exactly %i super-steps before it fails with step_limit", async (limit, options) => {
  expect(await countdownGraph.invoke({ remaining: limit }, options)).toEqual({ remaining: 0 });
  await expect(countdownGraph.invoke({ remaining: limit + 1 }, options)).rejects.toMatchObject(
    buildExpectedError("step_limit", `The graph reached its limit of ${limit} steps (maxSteps).`),
  );
});

test("ctx.input is empty unless the message option is set", async () => {
  const flow = createSingleNodeGraph((_state, { input }) => ({
    log: [input.text, input.parts.length, input.metadata],
  }));
  expect((await flow.invoke()).log).toEqual(["", 0, {}]);
  expect((await flow.invoke({}, { message: { text: "hi", metadata: { a: 1 } } })).log).toEqual(["hi", 1, { a: 1 }]);
});

test("each execution of a step has its own idempotency key", async () => {
  const flow = logGraph
    .nodes({ work: async (_state, ctx) => ({ log: [await ctx.step("a", String), await ctx.step("b", String)] }) })
    .edges({
      [START]: (_state, send) => [send("work"), send("work")],
      work: (state) => (state.log.length < 6 ? "work" : END),
    });
  expect(new Set([...(await flow.invoke()).log, ...(await flow.invoke()).log]).size).toBe(12);
});

test("ctx.approve fails with the code unsupported", async () => {
  const flow = createSingleNodeGraph((_state, ctx) => ctx.approve("publish", { title: "Publish?" }));
  await expect(flow.invoke()).rejects.toMatchObject({
    code: "unsupported",
    message: expect.stringContaining(`"publish"`),
  });
});

test("an error in a node rejects the run and aborts the signals of parallel nodes", async () => {
  const error = new Error("boom");
  let signal: AbortSignal | undefined;
  const flow = logGraph
    .nodes({
      pending: (_state, ctx) => {
        signal = ctx.signal;
        return waitForever();
      },
      failing: () => Promise.reject(error),
    })
    .edges({ [START]: ["pending", "failing"], pending: END, failing: END });
  await expect(flow.invoke()).rejects.toBe(error);
  expect(signal?.reason).toBe(error);
});

test("an abort rejects immediately, and no later step or node runs even if the node ignores its signal", async () => {
  const controller = new AbortController();
  const next = vi.fn();
  const effect = vi.fn();
  let hasEnded = false;
  const flow = logGraph
    .nodes({
      ignoreSignal: async (_state, ctx) => {
        await yieldToEventLoop();
        await ctx.step("late", effect).catch(() => {});
        hasEnded = ctx.signal.aborted;
      },
      next,
    })
    .edges({ [START]: "ignoreSignal", ignoreSignal: "next", next: END });
  const run = flow.invoke({}, { signal: controller.signal });
  controller.abort("stop");
  await expect(run).rejects.toBe("stop");
  expect(hasEnded).toBe(false);
  await vi.waitUntil(() => hasEnded);
  expect([...next.mock.calls, ...effect.mock.calls]).toEqual([]);
});

test("an abort while tasks are starting causes no unhandled rejection", async () => {
  const controller = new AbortController();
  const second = vi.fn();
  const flow = logGraph
    .nodes({
      first: () => {
        controller.abort("stop");
        throw new Error("after the abort");
      },
      second,
    })
    .edges({ [START]: ["first", "second"], first: END, second: END });
  await expect(flow.invoke({}, { signal: controller.signal })).rejects.toBe("stop");
  await yieldToEventLoop();
  expect(second).not.toHaveBeenCalled();
});

test("an already aborted signal runs no node, and a completed run removes its abort listener", async () => {
  const node = vi.fn();
  await expect(createSingleNodeGraph(node).invoke({}, { signal: AbortSignal.abort("stop") })).rejects.toBe("stop");
  expect(node).not.toHaveBeenCalled();
  const { signal } = new AbortController();
  await createSingleNodeGraph(node).invoke({}, { signal });
  await yieldToEventLoop();
  expect(getEventListeners(signal, "abort")).toEqual([]);
});
