const PRELUDE = `
import { agent, dataOutput, END, graph, join, list, messages, reducer, route, START, subgraph, value } from "graphport";
const base = graph({
  count: value(0),
  notes: list<string>(),
  user: value({ tags: [{ name: "" }] }),
  pair: value<[string, { n: number }]>(["", { n: 0 }]),
  seen: value(new Set<string>()),
  longest: reducer(0, (maximum, word: string) => Math.max(maximum, word.length)),
  messages: messages(),
});
const twoNodes = base.nodes({ plan: () => {}, search: (_state, _ctx, topic: string) => ({ notes: [topic] }) });
const flow = base.nodes({ only: () => {} }).edges({ [START]: "only", only: END });
const createChild = <T>(count: T) =>
  graph({ count: value(count) }).nodes({ only: () => {} }).edges({ [START]: "only", only: END });
`;

const withEdge = (edge: string) => `twoNodes.edges({ [START]: "plan", search: END, plan: ${edge} })`;
const withNode = (code: string) => `base.nodes({ valid: () => ({ count: 1 }), invalid: ${code} })`;

/** Each entry has a statement with one type error, and text that the compiler's diagnostic must contain. */
const INVALID_STATEMENTS: [description: string, statement: string, expectedText: string][] = [
  ["a misspelt target", withEdge(`"plam"`), `"plam"`],
  ["a misspelt target in an array", withEdge(`["plan", "plam"]`), `"plam"`],
  ["a misspelt target from a router", withEdge(`(state) => (state.count ? "plam" : END)`), `"plam"`],
  ["a misspelt target in a send", withEdge(`(_state, send) => send("serch", "x")`), `"serch"`],
  ["a misspelt target in a route", withEdge(`route(["plam", END], () => END)`), `"plam"`],
  ["a target that a route did not declare", withEdge(`route([END], () => "plan")`), `"plan"`],
  ["a send that a route did not declare", withEdge(`route([END], (_state, send) => send("search", "x"))`), `"search"`],
  ["an async router", withEdge("async () => END"), "Promise"],
  ["a router that may return undefined", withEdge(`(state) => (state.count ? END : undefined)`), "undefined"],
  ["a missing outgoing edge", `twoNodes.edges({ [START]: "plan", plan: END })`, "'search' is missing"],
  ["a missing edge from START", "twoNodes.edges({ plan: END, search: END })", "start__"],
  [
    "an edge from an unknown node",
    `twoNodes.edges({ [START]: "plan", plan: END, search: END, extra: END })`,
    "'extra'",
  ],
  ["an unknown channel", withNode("() => ({ cuont: 1 })"), "cuont"],
  ["an unknown channel together with a valid one", withNode("async () => ({ count: 1, cuont: 1 })"), "cuont"],
  [
    "an unknown channel in one branch",
    withNode("(state) => (state.count ? { count: 1 } : { count: 2, cuont: 1 })"),
    "cuont",
  ],
  ["an unknown channel in a join", withNode("join(() => ({ count: 1, cuont: 1 }))"), "cuont"],
  ["an unknown channel for invoke", "flow.invoke({ count: 1, cuont: 1 })", "cuont"],
  [
    "an unknown channel from input",
    `agent({ name: "a", graph: flow, input: () => ({ count: 1, cuont: 1 }) })`,
    "cuont",
  ],
  ["a read of an unknown channel", withNode("(state) => ({ count: state.cuont })"), "cuont"],
  ["a read of an unknown channel in a join", withNode("join((state) => ({ count: state.cuont }))"), "cuont"],
  [
    "a read of an unknown channel in a route",
    withEdge(`route(["plan", END], (state) => (state.cuont ? "plan" : END))`),
    "cuont",
  ],
  ["an output of an unknown channel", `agent({ name: "a", graph: flow, output: dataOutput("cuont") })`, "cuont"],
  ["a write of the wrong type", withNode(`() => ({ count: "1" })`), "'string' is not assignable to type 'number"],
  ["an item instead of an array", withNode(`() => ({ notes: "one" })`), "readonly string[]"],
  [
    "a reducer update of the wrong type",
    withNode("() => ({ longest: 1 })"),
    "'number' is not assignable to type 'string",
  ],
  ["an unknown role", withNode(`() => ({ messages: [{ role: "robot", content: "" }] })`), `"robot"`],
  ["a result that is not an update", withNode(`() => "text"`), "string"],
  ["a payload of the wrong type", withEdge(`(_state, send) => send("search", 1)`), "parameter of type 'string'"],
  [
    "a payload of the wrong type in a route",
    withEdge(`route(["search"], (_s, send) => send("search", 1))`),
    "type 'string'",
  ],
  ["a missing payload", withEdge(`(_state, send) => send("search")`), "Expected 2 arguments"],
  ["a payload for a node that accepts none", withEdge(`(_state, send) => send("plan", 1)`), "Expected 1 arguments"],
  ["an edge to a node that needs a payload", withEdge(`"search"`), `"search"`],
  ["a join with a payload", withNode("join((_state, _ctx, n: number) => ({ count: n }))"), "too few arguments"],
  ["options for an unknown node", "base.nodes({ only: () => {} }, { onyl: { timeoutMs: 1 } })", "onyl"],
  ["an unknown option", "base.nodes({ only: () => {} }, { only: { timeout: 1 } })", "timeoutMs"],
  ["a subgraph that cannot read a shared channel", withNode(`subgraph(createChild(""))`), "count"],
  ["a subgraph that writes a wider type", withNode("subgraph(createChild<number | null>(0))"), "null"],
  ["an assignment to state", withNode("(state) => { state.count = 1; }"), "read-only"],
  ["a push to state", withNode(`(state) => { state.notes.push(""); }`), "readonly string[]"],
  ["a deep assignment", withNode(`(state) => { for (const tag of state.user.tags) tag.name = ""; }`), "read-only"],
  ["an assignment inside a tuple", withNode("(state) => { state.pair[1].n = 1; }"), "read-only"],
  ["an addition to a set", withNode(`(state) => { state.seen.add(""); }`), "ReadonlySet"],
  ["an assignment in a router", withEdge("(state) => { state.count++; return END; }"), "read-only"],
];

export const invalidPrograms = INVALID_STATEMENTS.map(([description, statement, expectedText], index) => ({
  description,
  expectedText,
  file: `invalid-${index}.ts`,
  source: `${PRELUDE}${statement};\n`,
  line: PRELUDE.split("\n").length,
}));
