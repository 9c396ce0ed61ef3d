import { expect, test, vi } from "vitest";
import { END, graph, join, list, reducer, START, subgraph, value } from "../../src/index.ts";
import { waitForever } from "../support/runtime.ts";
import { createLogNode, createSingleNodeGraph, logGraph } from "./fixtures.ts";

const wrapInSubgraph = (child: ReturnType<typeof createSingleNodeGraph>, options = {}) =>
  logGraph.nodes({ child: subgraph(child) }, { child: options }).edges({ [START]: "child", child: END });

test("a subgraph reads the shared channels, and only its writes to them reach the parent", async () => {
  const shared = { log: list<string>(), sum: reducer(0, (sum, n) => sum + n), last: value("") };
  const child = graph({ ...shared, own: value("default") })
    .nodes({
      one: (state) => ({ log: [JSON.stringify(state)], sum: 1, last: "one", own: "changed" }),
      two: () => ({ sum: 1, last: "two" }),
    })
    .edges({ [START]: "one", one: "two", two: END });
  const flow = graph({ ...shared, secret: value("parent") })
    .nodes({ first: subgraph(child) })
    .edges({ [START]: "first", first: END });
  expect(await flow.invoke({ log: ["before"], sum: 10 })).toEqual({
    log: ["before", '{"log":["before"],"sum":10,"last":"","own":"default"}'],
    sum: 12,
    last: "two",
    secret: "parent",
  });
});

test("nested subgraphs share the run's input", async () => {
  let flow = createSingleNodeGraph((_state, ctx) => ({ log: [ctx.input.text] }));
  for (let depth = 0; depth < 50; depth++) flow = wrapInSubgraph(flow);
  expect((await flow.invoke({ log: ["top"] }, { message: "bottom" })).log).toEqual(["top", "bottom"]);
});

test("a channel does not pass through an intermediate graph that does not declare it", async () => {
  const inner = createSingleNodeGraph((state) => ({ log: [JSON.stringify(state)] }));
  const middle = graph({})
    .nodes({ inner: subgraph(inner) })
    .edges({ [START]: "inner", inner: END });
  const flow = logGraph.nodes({ middle: subgraph(middle) }).edges({ [START]: "middle", middle: END });
  expect((await flow.invoke({ log: ["top"] })).log).toEqual(["top"]);
});

test("each send to a subgraph has its own state, and its payload is not written to the parent", async () => {
  const child = graph({ name: value(""), log: list<string>() })
    .nodes({ greet: (state) => ({ log: [state.name] }) })
    .edges({ [START]: "greet", greet: END });
  const flow = graph({ name: value("parent"), log: list<string>() })
    .nodes({ child: subgraph(child) })
    .edges({ [START]: (_state, send) => ["a", "b"].map((name) => send("child", { name })), child: END });
  expect(await flow.invoke()).toEqual({ name: "parent", log: ["a", "b"] });
});

test("a subgraph and a parallel node cannot both write to a value channel", async () => {
  const base = graph({ n: value(0) });
  const child = base.nodes({ set: () => ({ n: 1 }) }).edges({ [START]: "set", set: END });
  const flow = base
    .nodes({ child: subgraph(child), sibling: () => ({ n: 2 }) })
    .edges({ [START]: ["child", "sibling"], child: END, sibling: END });
  await expect(flow.invoke()).rejects.toThrow('The nodes "child" and "sibling" wrote to the value() channel "n"');
});

test("a subgraph can be a join", async () => {
  const flow = logGraph
    .nodes({ a: createLogNode("a"), merge: join(subgraph(createSingleNodeGraph(createLogNode("child")))) })
    .edges({ [START]: ["merge", "a"], a: "merge", merge: END });
  expect((await flow.invoke()).log).toEqual(["a", "child"]);
});

test("an abort or a timeout propagates to a node in a nested subgraph", async () => {
  const signals: AbortSignal[] = [];
  const inner = wrapInSubgraph(
    createSingleNodeGraph((_state, ctx) => {
      signals.push(ctx.signal);
      return waitForever();
    }),
  );
  const controller = new AbortController();
  const run = wrapInSubgraph(inner).invoke({}, { signal: controller.signal });
  controller.abort("stop");
  await expect(run).rejects.toBe("stop");
  await expect(wrapInSubgraph(inner, { timeoutMs: 5 }).invoke()).rejects.toMatchObject({ code: "timeout" });
  expect(signals.map(({ reason }) => reason.code ?? reason)).toEqual(["stop", "timeout"]);
});

test("a retried subgraph applies its writes once and repeats no completed step", async () => {
  const effect = vi.fn(() => `effect ${effect.mock.calls.length}`);
  const flaky = vi.fn(createLogNode("flaky")).mockRejectedValueOnce(new Error("transient failure"));
  const child = logGraph
    .nodes({
      first: async (_state, ctx) => ({ log: [await ctx.step("effect", effect)] }),
      flaky,
    })
    .edges({ [START]: "first", first: "flaky", flaky: END });
  expect((await wrapInSubgraph(child, { retry: { attempts: 2, delayMs: 0 } }).invoke()).log).toEqual([
    "effect 1",
    "flaky",
  ]);
});

test("maxSteps applies inside a subgraph", async () => {
  const infiniteLoop = logGraph.nodes({ loop: () => {} }).edges({ [START]: "loop", loop: () => "loop" });
  await expect(wrapInSubgraph(infiniteLoop).invoke({}, { maxSteps: 5 })).rejects.toMatchObject({ code: "step_limit" });
});
