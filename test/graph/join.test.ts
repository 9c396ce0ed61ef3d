import * as fc from "fast-check";
import { expect, test } from "vitest";
import { END, graph, join, list, route, START, value } from "../../src/index.ts";
import { createLogNode, logGraph } from "./fixtures.ts";

type Edge = string | string[] | ((state: { log: readonly string[] }) => string | string[]);

/** Runs a graph and returns its node names in execution order. A node is a join if its name starts with "J". */
async function getExecutionOrder(edges: Record<string, Edge>) {
  const names = Object.keys(edges).filter((name) => name !== START);
  const nodes = Object.fromEntries(
    names.map((name) => [name, name.startsWith("J") ? join(createLogNode(name)) : createLogNode(name)]),
  );
  const { log } = await logGraph
    .nodes(nodes)
    .edges(edges as never)
    .invoke();
  return log.join(" ");
}

/** Returns a router that loops back to `node` until it has run twice, and then continues to `nextNode`. */
const createLoopRouter = (node: string, nextNode = END): Edge =>
  route([node, nextNode], ({ log }: { log: readonly string[] }) =>
    log.filter((name) => name === node).length < 2 ? node : nextNode,
  );

test("after branches of lengths 1 and 3, a join runs once and a regular node runs twice", async () => {
  const createEdges = (mergeNode: string) => ({
    [START]: ["a", "b"],
    a: mergeNode,
    b: "c",
    c: "d",
    d: mergeNode,
    [mergeNode]: END,
  });
  expect(await getExecutionOrder(createEdges("J"))).toBe("a b c d J");
  expect(await getExecutionOrder(createEdges("regular"))).toBe("a b regular c d regular");
});

test("a join does not wait for a branch that was not taken or that was routed elsewhere", async () => {
  expect(await getExecutionOrder({ [START]: route(["a", "b"], () => "a"), a: "J", b: "J", J: END })).toBe("a J");
  expect(
    await getExecutionOrder({ [START]: ["a", "b"], a: "J", b: "c", c: route(["J", END], () => END), J: END }),
  ).toBe("a b c J");
});

test("a join that no branch reaches does not run", async () => {
  expect(await getExecutionOrder({ [START]: "a", a: route(["J", END], () => END), J: END })).toBe("a");
});

test("a join waits for a router with no declared targets, but not for a branch that cannot reach it", async () => {
  const edges = { [START]: ["a", "b"], a: "J", b: "c", c: "d", J: END };
  expect(await getExecutionOrder({ ...edges, d: END })).toBe("a b c J d");
  expect(await getExecutionOrder({ ...edges, d: () => END })).toBe("a b c d J");
});

test("a join waits for a branch that loops", async () => {
  expect(await getExecutionOrder({ [START]: ["a", "b"], a: "J", b: "c", c: createLoopRouter("b", "J"), J: END })).toBe(
    "a b c b c J",
  );
});

test("a join in a cycle runs once per iteration", async () => {
  expect(
    await getExecutionOrder({ [START]: "top", top: ["a", "b"], a: "J", b: "c", c: "J", J: createLoopRouter("top") }),
  ).toBe("top a b c J top a b c J");
});

test("joins in one cycle run in topological order, regardless of declaration order", async () => {
  expect(
    await getExecutionOrder({
      [START]: "top",
      top: ["J2", "a"],
      J2: createLoopRouter("top"),
      a: "J1",
      J1: "b",
      b: "J2",
    }),
  ).toBe("top a J1 b J2 top a J1 b J2");
});

test("a join after a cycle waits for the joins inside it", async () => {
  const edges = { [START]: ["J3", "top"], J3: END, top: ["J1", "J2"], J1: "J2", J2: createLoopRouter("top", "J3") };
  expect(await getExecutionOrder(edges)).toBe("top J1 J2 top J1 J2 J3");
});

test("joins whose routers declare no targets run in declaration order", async () => {
  expect(await getExecutionOrder({ [START]: ["J2", "J1"], J1: () => "J2", J2: () => END })).toBe("J1 J2");
});

test("in a random graph of joins, each runs once per iteration and after all its predecessors", async () => {
  const names = ["J0", "J1", "J2", "J3", "J4", "J5"];
  const successorLists = fc.tuple(...names.map((_, index) => fc.subarray(names.slice(index + 1))));
  const declarationOrders = fc.shuffledSubarray(names, { minLength: names.length });
  await fc.assert(
    fc.asyncProperty(successorLists, declarationOrders, async (targets, declarationOrder) => {
      const edges: Record<string, Edge> = { [START]: "top", top: declarationOrder, Jlast: createLoopRouter("top") };
      for (const name of declarationOrder) edges[name] = ["Jlast", ...(targets[names.indexOf(name)] ?? [])];
      const [, ...iterations] = (await getExecutionOrder(edges))
        .split("top ")
        .map((iteration) => iteration.trim().split(" "));
      expect(iterations.map((iteration) => iteration.toSorted())).toEqual([1, 2].map(() => [...names, "Jlast"]));
      for (const iteration of iterations) {
        for (const name of names) {
          for (const successor of edges[name] as string[])
            expect(iteration.indexOf(name)).toBeLessThan(iteration.indexOf(successor));
        }
      }
    }),
    { seed: 1 },
  );
});

test("a join runs once after a fan-out and a parallel branch", async () => {
  const flow = graph({ items: list<number>(), total: value(0) })
    .nodes({
      work: (_state, _ctx, item: number) => ({ items: [item] }),
      sum: join((state) => ({ total: state.total + state.items.length })),
    })
    .edges({ [START]: (_state, send) => [send("sum"), send("work", 1), send("work", 2)], work: "sum", sum: END });
  expect((await flow.invoke()).total).toBe(2);
});
