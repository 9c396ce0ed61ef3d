import { Annotation, interrupt, MemorySaver, MessagesAnnotation } from "@langchain/langgraph";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { createAgent, humanInTheLoopMiddleware, modelCallLimitMiddleware, tool } from "langchain";
import { expect, test } from "vitest";
import { z } from "zod";
import { WAITING_TOOL_RESULT } from "../../src/core/reply.ts";
import { agent } from "../../src/index.ts";
import { langGraph } from "../../src/langgraph/index.ts";
import { startModelServer } from "../support/model-server.ts";
import { openRuntime } from "../support/runtime.ts";
import {
  answerQuestions,
  createChatModel,
  createCityTool,
  createDeployer,
  createReplyUpdate,
  createSequentialGraph,
  echoHistory,
  openHostedRuntime,
  runTurn,
} from "./fixtures.ts";

const createState = (channels) => Annotation.Root({ ...MessagesAnnotation.spec, ...channels });

/** Starts a run of `oldGraph`, gives it `answers`, and returns the paused run in a runtime for `newGraph`. */
async function redeploy(oldGraph, newGraph, ...answers) {
  const deploy = createDeployer();
  const run = await (await deploy(oldGraph)).thread({ id: "t" }).send("Go");
  for (const answer of answers) await answerQuestions(run, answer);
  expect((await run.settled()).status).toBe("paused");
  const runtime = await deploy(newGraph);
  return { deploy, runtime, run: await runtime.run(run.id) };
}

test.each([
  ["MemorySaver", () => new MemorySaver()],
  ["in-memory SqliteSaver", () => Object.assign(Object.create(SqliteSaver.prototype), { db: { memory: true } })],
])("the log replaces the %s, so history and pauses survive a restart", async (_name, createSaver) => {
  const node = (state) => (interrupt("Go?") ? echoHistory(state) : {});
  const compile = () => createSequentialGraph({ node }).compile({ checkpointer: createSaver() });
  const { deploy, run } = await redeploy(compile(), compile());
  expect((await answerQuestions(run, true)).text).toBe("Go");
  const thread = (await deploy(compile())).thread({ id: "t" });
  expect((await answerQuestions(await thread.send("More"), true)).text).toBe("Go|Go|More");
});

const createPaymentGraph = (buildQuestion) =>
  createSequentialGraph({ pay: () => createReplyUpdate(interrupt(buildQuestion()) ? "paid" : "kept") });

test.each([
  ["text", "Pay 5?", "Pay 5000?"],
  ["payload", { question: "Pay?", amount: 5 }, { question: "Pay?", amount: 5000 }],
  ["constant id", { question: "Pay?", accountId: "a" }, { question: "Pay?", accountId: "b" }],
])("an interrupt whose %s changed across a deploy is asked again", async (_part, oldValue, newValue) => {
  const { run } = await redeploy(
    createPaymentGraph(() => oldValue),
    createPaymentGraph(() => newValue),
  );
  const [oldQuestion] = run.view().questions;
  const { status, text, questions } = await answerQuestions(run, true);
  expect([status, text]).toEqual(["paused", ""]);
  expect(questions[0].payload ?? questions[0].prompt).toEqual(newValue);
  expect(questions[0].id).not.toBe(oldQuestion.id);
  expect((await answerQuestions(run, true)).text).toBe("paid");
});

test("an interrupt is not asked again because of generated ids or the order of its keys", async () => {
  const { run } = await redeploy(
    createPaymentGraph(() => ({ requestId: crypto.randomUUID(), amount: 5, accountId: "a" })),
    createPaymentGraph(() => ({ accountId: "a", amount: 5, requestId: crypto.randomUUID() })),
  );
  expect((await answerQuestions(run, true)).text).toBe("paid");
});

test.each([
  [5, "5 yes Oslo"],
  [5000, ""],
])("an earlier interrupt of the paused node keeps its answer only if it is unchanged (%i)", async (amount, text) => {
  const build = (value) =>
    createSequentialGraph({
      pay: () => createReplyUpdate(`${value} ${interrupt(`Pay ${value}?`)} ${interrupt("To?")}`),
    });
  const { run } = await redeploy(build(5), build(amount), "yes");
  const view = await answerQuestions(run, "Oslo");
  expect(view.text).toBe(text);
  expect(view.questions.map(({ prompt }) => prompt)).toEqual(text ? [] : ["Pay 5000?"]);
});

const createRefundGraph = ({ channel = "amount", node = "refund" } = {}) =>
  createSequentialGraph(
    {
      look: () => ({ [channel]: 40 }),
      [node]: (state) => createReplyUpdate(interrupt("Refund?") ? `Refunded ${state[channel] ?? 0}` : "No"),
    },
    createState({ [channel]: Annotation() }),
  );

test.each([
  ["channel", () => createRefundGraph({ channel: "total" }), createRefundGraph, 'the channel "amount"'],
  ["node", () => createRefundGraph({ node: "repay" }), createRefundGraph, 'the node "refund"'],
  [
    "channel of a subgraph",
    () => createSequentialGraph({ inner: createRefundGraph({ channel: "total" }).compile() }),
    () => createSequentialGraph({ inner: createRefundGraph().compile() }),
    'the channel "amount", which the subgraph "inner"',
  ],
])("a renamed %s gives an error that names it, and a rollback resumes", async (_kind, buildNew, buildOld, name) => {
  const { deploy, run } = await redeploy(buildOld(), buildNew());
  const expectedError = { code: "graph_changed", message: expect.stringContaining(name) };
  await expect(answerQuestions(run, true)).rejects.toMatchObject(expectedError);
  expect((await answerQuestions(await (await deploy(buildOld())).run(run.id), true)).text).toBe("Refunded 40");
});

test("a channel may be added during a pause, and removed between turns", async () => {
  const build = (channels) =>
    createSequentialGraph(
      { set: () => ({ a: 1 }), ask: () => createReplyUpdate(interrupt("Word?")) },
      createState(channels),
    );
  const { deploy, run } = await redeploy(build({ a: Annotation() }), build({ a: Annotation(), b: Annotation() }));
  expect((await answerQuestions(run, "one")).text).toBe("one");
  const thread = (await deploy(build({}))).thread({ id: "t" });
  expect((await answerQuestions(await thread.send("Go"), "two")).text).toBe("two");
});

test("agent() rejects migrate for a hosted graph", () => {
  const graph = langGraph(createSequentialGraph({ echoHistory }));
  expect(() => agent({ name: "a", version: "2", graph, migrate: (state) => state })).toThrow(
    expect.objectContaining({ code: "invalid_graph", message: expect.stringContaining("does not support `migrate`") }),
  );
});

/** Pauses a run for each of 30 and 50 in one thread, approves both, and returns them with the final state. */
async function runOverlappingTurns(channels, spend, prepare = (_amount) => ({})) {
  const getAmount = ({ messages }) => Number(messages.at(-1).content);
  const graph = createSequentialGraph(
    {
      prepare: (state) => prepare(getAmount(state)),
      spend: (state) => (interrupt("Spend?") ? spend(state, getAmount(state)) : {}),
    },
    createState(channels),
  );
  const hostedAgent = agent({ name: "a", graph: langGraph(graph) });
  const thread = (await openRuntime(hostedAgent)).thread();
  const runs = [await thread.send("30"), await thread.send("50")];
  await runs[1].settled();
  const views = [await answerQuestions(runs[0], true), await answerQuestions(runs[1], true)];
  return { views, state: hostedAgent.program.toPublicState(await thread.state()) };
}

test.each([
  ["a plain channel", Annotation()],
  ["a channel whose reducer replaces", Annotation({ reducer: (_current, update) => update, default: () => 100 })],
])("the second of two paused runs fails if it would overwrite an update of %s", async (_kind, balance) => {
  const spend = (state, amount) => ({ balance: (state.balance ?? 100) - amount });
  const { views, state } = await runOverlappingTurns({ balance }, spend);
  expect(views).toMatchObject([
    { status: "completed" },
    { status: "failed", failure: { message: expect.stringContaining('"balance"') } },
  ]);
  expect(state.balance).toBe(70);
});

test("two paused runs both update sums, lists and scratch channels", async () => {
  const channels = {
    spent: Annotation({ reducer: (total, amount) => total + amount, default: () => 0 }),
    log: Annotation({ reducer: (items, newItems) => [...items, ...newItems], default: () => [] }),
    draft: Annotation(),
    result: Annotation(),
  };
  const spend = ({ draft }) => ({ spent: draft, log: [draft], result: [draft], draft: 0 });
  const { views, state } = await runOverlappingTurns(channels, spend, (amount) => ({ draft: amount }));
  expect(views).toMatchObject([{ status: "completed" }, { status: "completed" }]);
  expect(state).toMatchObject({ spent: 80, log: [30, 50], result: [50] });
});

test("a later run sees a paused run's call as waiting, and the result then takes its place", async () => {
  const calls = [{ name: "refund", input: { city: "Oslo" } }];
  const server = await startModelServer({ calls }, { text: "Not yet." }, { text: "Refunded." }, { text: "Bye." });
  const middleware = [
    humanInTheLoopMiddleware({ interruptOn: { refund: true } }),
    modelCallLimitMiddleware({ threadLimit: 9 }),
  ];
  const graph = createAgent({
    model: createChatModel(server),
    tools: [createCityTool("refund", () => "ok")],
    middleware,
  });
  const deploy = createDeployer();
  const firstThread = (await deploy(graph)).thread({ id: "t" });
  const paused = await firstThread.send("Refund");
  await runTurn(firstThread, "News?");
  const runtime = await deploy(graph);
  expect((await answerQuestions(await runtime.run(paused.id), true)).text).toBe("Refunded.");
  await runTurn(runtime.thread({ id: "t" }), "Thanks");
  const listContents = (index) => server.requests[index].body.messages.map(({ content }) => content || "call");
  expect(listContents(1)).toEqual(["Refund", "call", WAITING_TOOL_RESULT, "News?"]);
  expect(listContents(3)).toEqual(["Refund", "call", "ok", "News?", "Not yet.", "Refunded.", "Thanks"]);
});

test("a run that is paused in a subgraph resumes after a later turn, or is cancelled without damage", async () => {
  const ask = (state) =>
    state.messages.at(-1).content === "ask" ? createReplyUpdate(interrupt("A?") + interrupt("B?")) : echoHistory(state);
  const thread = (
    await openHostedRuntime(createSequentialGraph({ inner: createSequentialGraph({ ask }).compile() }))
  ).thread();
  const paused = await thread.send("ask");
  expect((await runTurn(thread, "b")).text).toBe("ask|b");
  await answerQuestions(paused, "x");
  await paused.cancel();
  expect((await runTurn(thread, "c")).text).toBe("ask|b|ask|b|c");
});

test("unusual values from a graph are accepted as tool calls and questions", async () => {
  const echo = tool(() => "ok", { name: "echo", schema: z.any() });
  const node = async () => {
    await echo.invoke({ when: new Date(0), missing: undefined, ratio: Number.NaN });
    const answer = interrupt({ actionRequests: [{ args: {} }], reviewConfigs: [{ allowedDecisions: ["approve"] }] });
    return createReplyUpdate(answer);
  };
  const run = await (await openHostedRuntime(createSequentialGraph({ node }))).thread().send("Go");
  expect(await answerQuestions(run, "fine")).toMatchObject({ status: "completed", tools: [{ title: "echo" }] });
});
