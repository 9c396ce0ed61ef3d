import { expect, test } from "vitest";
import { END, graph, join, list, messages, reducer, route, START, subgraph } from "../../src/index.ts";
import { createSingleNodeGraph, logGraph, noop } from "./fixtures.ts";

/** Bypasses type checking, as a JavaScript caller does. */
const untyped = (value?: unknown) => value as never;
const createTwoNodeGraph = (edges: object) =>
  logGraph.nodes({ a: noop, b: noop }).edges(untyped({ [START]: "a", ...edges }));
const matchError = (code: string, message: string) =>
  expect.objectContaining({ code, message: expect.stringContaining(message) });

test.each<[string, () => unknown]>([
  ['The edge from "a" has the unknown target "c".', () => createTwoNodeGraph({ a: ["b", "c"], b: END })],
  ['The edge from "a" has the unknown target "toString".', () => createTwoNodeGraph({ a: "toString", b: END })],
  ['The edge from "b" has the unknown target START.', () => createTwoNodeGraph({ a: "b", b: START })],
  [
    'The edge from "b" has the unknown target "c".',
    () => createTwoNodeGraph({ a: "b", b: route(["c", END], () => END) }),
  ],
  [
    'Each target of the edge from "a" must be a node name, not a function.',
    () => createTwoNodeGraph({ a: ["b", noop], b: END }),
  ],
  ['"b" has no outgoing edge.', () => createTwoNodeGraph({ a: "b" })],
  ["START has no outgoing edge.", () => logGraph.nodes({ a: noop }).edges(untyped({ a: END }))],
  ['There is no node named "c".', () => createTwoNodeGraph({ a: "b", b: END, c: END })],
  ['The node "b" is unreachable from START.', () => createTwoNodeGraph({ a: END, b: END })],
  ['The node "b" is unreachable from START.', () => createTwoNodeGraph({ a: route([END], () => END), b: END })],
  ['The node "b" has no path to END.', () => createTwoNodeGraph({ a: ["b", END], b: "b" })],
  ["A node cannot be named END.", () => logGraph.nodes({ [END]: noop }).edges(untyped({}))],
  [
    '"only" must be a function or a subgraph(), not an Object.',
    () => createSingleNodeGraph(untyped(createSingleNodeGraph(noop))),
  ],
  ['The channel "notes" must be created by value()', () => graph({ notes: untyped([]) })],
  ['graph(): "channels" must be a plain object, not undefined.', () => graph(untyped())],
  ['nodes(): "nodes" must be a plain object, not an Array.', () => logGraph.nodes(untyped([noop])).edges(untyped({}))],
  ['edges(): "edges" must be a plain object, not undefined.', () => logGraph.nodes({}).edges(untyped())],
  ['list(): "initial" must be an array, not a string.', () => list(untyped("abc"))],
  ['reducer(): "reduce" must be a function, not undefined.', () => reducer(noop, untyped())],
  ['route(): "targets" must be an array, not a function.', () => route(untyped(noop), untyped())],
  ['route(): "router" must be a function, not undefined.', () => route([END], untyped())],
  ['join(): "node" must be a function, not a string.', () => join(untyped("a"))],
  ['subgraph(): "child" must be the result of graph().nodes().edges().', () => subgraph(untyped(logGraph))],
  [
    'There is no node named "b".',
    () => logGraph.nodes({ a: noop }, untyped({ b: {} })).edges({ [START]: "a", a: END }),
  ],
  ['Unknown option "timeout" for the node "only".', () => createSingleNodeGraph(noop, untyped({ timeout: 5 }))],
  [
    'Unknown option "retry.delay" for the node "only".',
    () => createSingleNodeGraph(noop, untyped({ retry: { attempts: 2, delay: 5 } })),
  ],
  [
    '"retry" of the node "only" must be an object with "attempts", not 3.',
    () => createSingleNodeGraph(noop, untyped({ retry: 3 })),
  ],
  [
    '"retry.attempts" of the node "only" must be a positive integer, not 0.',
    () => createSingleNodeGraph(noop, { retry: { attempts: 0 } }),
  ],
  [
    '"concurrency" of the node "only" must be a positive integer, not 1.5.',
    () => createSingleNodeGraph(noop, { concurrency: 1.5 }),
  ],
  [
    '"timeoutMs" of the node "only" must be a positive number, not NaN.',
    () => createSingleNodeGraph(noop, { timeoutMs: Number.NaN }),
  ],
])("building an invalid graph throws: %s", (message, buildGraph) => {
  expect(buildGraph).toThrow(matchError("invalid_graph", message));
});

test.each<[string, unknown]>([
  ['returned "c", which is not a node.', () => "c"],
  ['returned "c", which is not a node.', (_state: unknown, send: (node: string) => unknown) => [send("c")]],
  ["returned undefined, which is not a node.", noop],
  ["returned a boolean, which is not a node.", () => true],
  ['returned "a", which is not one of its declared targets.', route(["b"], () => untyped("a"))],
  ["returned a Promise.", async () => "b"],
  ["returned a Promise.", () => Promise.reject(new Error("unobserved"))],
  [
    'sent a payload to "b", but a join accepts no payload.',
    (_state: unknown, send: (...args: unknown[]) => unknown) => send("b", 1),
  ],
])("a run fails if its router %s", async (message, router) => {
  const flow = logGraph.nodes({ a: noop, b: join(noop) }).edges({ [START]: "a", a: untyped(router), b: END });
  await expect(flow.invoke()).rejects.toEqual(matchError("invalid_graph", `The router after "a" ${message}`));
});

test.each<[string, unknown]>([
  ['The node "only" wrote to the unknown channel "lgo". Declared channels: log, messages.', { lgo: [] }],
  ['The node "only" provided a string as a state update, which must be a plain object.', "text"],
  ['The node "only" provided an Array as a state update, which must be a plain object.', []],
  ['The node "only" provided a Map as a state update, which must be a plain object.', new Map([["log", []]])],
  ['Invalid write to the channel "log": the update must be an array, not a string.', { log: "text" }],
  [
    '"messages": the update must be an array of messages or { replace: [...] }, not an Object.',
    { messages: { role: "user", content: "" } },
  ],
  ['"messages": each message must have a string "content" and a "role" that is one of', { messages: ["text"] }],
  [
    '"messages": each message must have a string "content" and a "role" that is one of',
    { messages: { replace: [null] } },
  ],
])("an invalid update fails the run: %s", async (message, result) => {
  const flow = graph({ log: list(), messages: messages() })
    .nodes({ only: () => result as undefined })
    .edges({ [START]: "only", only: END });
  await expect(flow.invoke()).rejects.toEqual(matchError("invalid_state", message));
});

test("invoke rejects an update with an unknown channel", async () => {
  await expect(createSingleNodeGraph(noop).invoke(untyped({ lgo: [] }))).rejects.toEqual(
    matchError("invalid_state", 'The caller of invoke() wrote to the unknown channel "lgo"'),
  );
});

test("a subgraph cannot be called as a function", async () => {
  const child = subgraph(createSingleNodeGraph(noop));
  await expect(createSingleNodeGraph((_state, ctx) => child({}, ctx)).invoke()).rejects.toEqual(
    matchError("invalid_graph", "The result of subgraph() cannot be called directly"),
  );
});
