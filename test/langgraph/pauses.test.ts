import { interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { createAgent, humanInTheLoopMiddleware } from "langchain";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { CANCELLED_TOOL_RESULT } from "../../src/core/reply.ts";
import { startModelServer } from "../support/model-server.ts";
import { createGate, storeFactories } from "../support/runtime.ts";
import {
  answerQuestions,
  CustomSaver,
  createChatModel,
  createCityTool,
  createReplyUpdate,
  createSequentialGraph,
  echoHistory,
  openHostedRuntime,
  runTurn,
} from "./fixtures.ts";

const createInterruptNode = (question, options?) => () =>
  createReplyUpdate(JSON.stringify(interrupt(question, options)));

test.each([["Oslo"], [false], [0], [""], [null], [[1, [2]]], [{}], [{ lc: 1, type: "constructor", id: ["x"] }]])(
  "an interrupt is resumed with %j",
  async (value) => {
    const node = () =>
      createReplyUpdate(JSON.stringify([interrupt("First?"), interrupt({ question: "Second?", n: 2 })]));
    const run = await (await openHostedRuntime(createSequentialGraph({ node }))).thread().send("Go");
    expect((await run.settled()).questions).toMatchObject([{ kind: "question", prompt: "First?" }]);
    expect((await answerQuestions(run, value)).questions).toMatchObject([{ prompt: "Second?", payload: { n: 2 } }]);
    expect((await answerQuestions(run, "last")).text).toBe(JSON.stringify([value, "last"]));
  },
);

test("parallel interrupts, one in a subgraph, are asked concurrently and persist across a restart", async () => {
  const done = vi.fn(() => createReplyUpdate("done "));
  const builder = new StateGraph(MessagesAnnotation).addNode({
    a: createInterruptNode("A?"),
    b: createSequentialGraph({ done, ask: createInterruptNode("B?") }).compile(),
  });
  builder.addEdge(START, "a").addEdge(START, "b");
  const store = storeFactories.sqlite();
  const first = await openHostedRuntime(builder, { store });
  const run = await first.thread().send("Go");
  const { questions } = await run.settled();
  const getQuestionId = (text) => questions.find(({ prompt }) => prompt === text).id;
  await run.answer(getQuestionId("B?"), 2);
  await run.settled();
  await first.close();
  const resumedRun = await (await openHostedRuntime(builder, { store })).run(run.id);
  expect(resumedRun.view().questions).toMatchObject([{ prompt: "A?" }]);
  expect(await answerQuestions(resumedRun, 1)).toMatchObject({
    status: "completed",
    text: expect.stringMatching(/^done (1\n\n2|2\n\n1)$/),
  });
  expect(done).toHaveBeenCalledTimes(1);
});

test("a question is repeated if its answer does not match the response schema", async () => {
  const run = await (
    await openHostedRuntime(
      createSequentialGraph({ node: createInterruptNode("Age?", { responseSchema: z.number() }) }),
    )
  )
    .thread()
    .send("Go");
  const [question] = (await answerQuestions(run, "old")).questions;
  expect(question).toMatchObject({ schema: { type: "number" }, hint: expect.stringContaining("number") });
  await run.respond(question.id, { message: { id: "m", parts: [{ type: "text", text: "42" }] } });
  expect((await run.settled()).text).toBe("42");
});

test("text that a node emitted before its interrupt appears once in the reply", async () => {
  const model = createChatModel(await startModelServer({ text: "Draft." }, { text: "Draft." }));
  const node = async ({ messages }) => ({ messages: [await model.invoke(messages), ["user", interrupt("Good?")]] });
  expect(
    (await answerQuestions(await (await openHostedRuntime(createSequentialGraph({ node }))).thread().send("Go"), "yes"))
      .text,
  ).toBe("Draft.");
});

test("a breakpoint is an approval request", async () => {
  const runtime = await openHostedRuntime(
    createSequentialGraph({ risky: () => createReplyUpdate("ran") }).compile({ interruptBefore: ["risky"] }),
  );
  const run = await runtime.thread().send("Go");
  expect((await run.settled()).questions).toMatchObject([{ kind: "approval", prompt: "Go on to risky?" }]);
  expect((await answerQuestions(run, true)).text).toBe("ran");
  expect(await answerQuestions(await runtime.thread().send("Go"), false)).toMatchObject({
    status: "cancelled",
    text: "",
  });
});

const calls = ["Oslo", "Rome"].map((city) => ({ name: "book", input: { city } }));

test("the approval request of a breakpoint includes the pending tool calls", async () => {
  const model = createChatModel(await startModelServer({ calls }));
  const nodes = { ask: async ({ messages }) => ({ messages: [await model.invoke(messages)] }), tools: () => ({}) };
  const { questions } = await runTurn(
    (await openHostedRuntime(createSequentialGraph(nodes).compile({ interruptBefore: ["tools"] }))).thread(),
    "Go",
  );
  expect(questions[0].payload.input.calls).toEqual(calls.map(({ name, input }) => ({ name, args: input })));
});

describe.each(["batched", "per_call"])("the %s middleware", (interruptMode) => {
  async function setUpBookingAgent(...turns) {
    const server = await startModelServer({ calls }, ...turns);
    const book = vi.fn(({ city }) => `booked ${city}`);
    const middleware = [humanInTheLoopMiddleware({ interruptOn: { book: true }, interruptMode })];
    const graph = createAgent({ model: createChatModel(server), tools: [createCityTool("book", book)], middleware });
    return { server, book, graph };
  }

  test("requests one approval per tool call and reports its result on the same call, across a restart", async () => {
    const { server, book, graph } = await setUpBookingAgent({ text: "One booked." });
    const store = storeFactories.sqlite();
    const first = await openHostedRuntime(graph, { store });
    const { id } = await first.thread().send("Book");
    const { questions, tools } = await (await first.run(id)).settled();
    expect(questions).toMatchObject(calls.map(() => ({ kind: "approval", prompt: "book" })));
    await first.close();
    const view = await answerQuestions(
      await (await openHostedRuntime(graph, { store })).run(id),
      ...tools.map((tool) => tool.input.city === "Oslo"),
    );
    expect(view).toMatchObject({ status: "completed", text: "One booked." });
    expect(view.tools.toSorted((a, b) => a.input.city.localeCompare(b.input.city))).toMatchObject([
      { input: { city: "Oslo" }, status: "completed", content: [{ text: "booked Oslo" }] },
      { input: { city: "Rome" }, status: "failed" },
    ]);
    expect(book).toHaveBeenCalledTimes(1);
    expect(server.requests[1].results).toContain("booked Oslo");
  });

  test("runs a call with edited arguments, and passes the reason for a denial to the model", async () => {
    const { server, book, graph } = await setUpBookingAgent({ text: "Done." });
    const run = await (await openHostedRuntime(graph)).thread().send("Book");
    for (const { id, payload } of (await run.settled()).questions) {
      const data =
        payload.input.city === "Oslo"
          ? { approved: true, args: { city: "Bergen" } }
          : { approved: false, message: "Too far." };
      await run.respond(id, { message: { id, parts: [{ type: "data", data }] } });
    }
    const { tools } = await run.settled();
    expect(tools.toSorted((a, b) => a.input.city.localeCompare(b.input.city))).toMatchObject([
      { input: { city: "Bergen" }, status: "completed", content: [{ text: "booked Bergen" }] },
      { input: { city: "Rome" }, status: "failed" },
    ]);
    expect(book).toHaveBeenCalledTimes(1);
    expect(server.requests[1].results).toContain("Too far.");
  });

  test("does not run a call that is approved with edited arguments if edit is not allowed", async () => {
    const model = createChatModel(await startModelServer({ calls: [calls[0]] }, { text: "Not booked." }));
    const interruptOn = { book: { allowedDecisions: ["approve", "reject"] } };
    const book = vi.fn();
    const middleware = [humanInTheLoopMiddleware({ interruptOn, interruptMode })];
    const run = await (
      await openHostedRuntime(createAgent({ model, tools: [createCityTool("book", book)], middleware }))
    )
      .thread()
      .send("Go");
    const parts = [{ type: "data", data: { approved: true, args: { city: "Bergen" } } }];
    await run.respond((await run.settled()).questions[0].id, { message: { id: "m", parts } });
    expect(await run.settled()).toMatchObject({ text: "Not booked.", tools: [{ status: "failed" }] });
    expect(book).not.toHaveBeenCalled();
  });

  test("leaves a valid history when cancelled at the approval", async () => {
    const { server, graph } = await setUpBookingAgent({ text: "Fine." });
    const thread = (await openHostedRuntime(graph)).thread();
    const run = await thread.send("Book");
    await run.settled();
    await run.cancel();
    expect((await runTurn(thread, "Never mind")).text).toBe("Fine.");
    expect(server.requests[1].results).toEqual([CANCELLED_TOOL_RESULT, CANCELLED_TOOL_RESULT]);
  });

  test("repairs a cancelled turn in the middle of the history", async () => {
    const { server, graph } = await setUpBookingAgent({ calls: [calls[0]] }, { text: "Booked." }, { text: "Fine." });
    const thread = (await openHostedRuntime(graph)).thread();
    const firstRun = await thread.send("Book");
    const secondRun = await thread.send("Book again");
    await secondRun.settled();
    await firstRun.cancel();
    await answerQuestions(secondRun, true);
    expect((await runTurn(thread, "And?")).text).toBe("Fine.");
    expect(server.requests[3].results).toEqual([CANCELLED_TOOL_RESULT, CANCELLED_TOOL_RESULT, "booked Oslo"]);
  });
});

describe.each([
  ["the log", () => undefined],
  ["the graph's own checkpointer", () => new CustomSaver()],
])("with checkpoints in %s", (_location, createCheckpointer) => {
  test("cancel aborts a running tool, and keeps finished results and emitted text in the history", async () => {
    const server = await startModelServer({ calls }, { text: "Half", interruption: "hang" }, { text: "Fine." });
    const aborted = createGate();
    const book = createCityTool("book", ({ city }, { signal }) => {
      signal.addEventListener("abort", () => {
        if (city === "Rome") aborted.release();
      });
      return city === "Oslo" ? "booked" : new Promise(() => {});
    });
    const graph = createAgent({ model: createChatModel(server), tools: [book], checkpointer: createCheckpointer() });
    const thread = (await openHostedRuntime(graph)).thread();
    const run = await thread.send("Book");
    await expect.poll(() => run.view().tools[0]?.status, { timeout: 20_000 }).toBe("completed");
    await new Promise(setImmediate);
    await run.cancel();
    await aborted;
    expect(run.view().tools.map(({ status }) => status)).toEqual(["completed", "failed"]);
    const second = await thread.send("Well?");
    await expect.poll(() => second.view().text, { timeout: 20_000 }).toBe("Half");
    await second.cancel();
    expect((await runTurn(thread, "Go on")).text).toBe("Fine.");
    const contents = server.requests[2].body.messages.map(({ content }) => content).slice(2);
    expect(contents).toEqual(["booked", CANCELLED_TOOL_RESULT, "Well?", "Half", "Go on"]);
  });

  test("principals that use the same thread id do not share a history", async () => {
    const runtime = await openHostedRuntime(
      createSequentialGraph({ echoHistory }).compile({ checkpointer: createCheckpointer() }),
    );
    await runTurn(runtime.thread({ id: "t", principal: "ann" }), "secret");
    expect((await runTurn(runtime.thread({ id: "t", principal: "bob" }), "hi")).text).toBe("hi");
    expect((await runTurn(runtime.thread({ id: "t", principal: "ann" }), "hi")).text).toBe("secret|secret|hi");
  });
});

test("a graph uses its own checkpointer, and resuming fails with the cause if the checkpoint is lost", async () => {
  const builder = createSequentialGraph({ node: createInterruptNode("Sure?") });
  const store = storeFactories.sqlite();
  const checkpointer = new CustomSaver();
  const first = await openHostedRuntime(builder.compile({ checkpointer }), { store });
  expect((await answerQuestions(await first.thread({ id: "t" }).send("Go"), 1)).text).toBe("1");
  expect(Object.keys(checkpointer.storage)).toEqual(["local/t"]);
  const run = await first.thread().send("Go");
  await run.settled();
  await first.close();
  const second = await openHostedRuntime(builder.compile({ checkpointer: new CustomSaver() }), { store });
  expect((await answerQuestions(await second.run(run.id), 1)).failure.message).toContain(
    "does not persist across restarts",
  );
});

test("a turn that ends while another is paused sees its message, and keeps its position in the history", async () => {
  const node = (state) =>
    state.messages.at(-1).content === "ask" ? createReplyUpdate(interrupt("What?")) : echoHistory(state);
  const thread = (await openHostedRuntime(createSequentialGraph({ node }))).thread();
  const paused = await thread.send("ask");
  await runTurn(thread, "b");
  await answerQuestions(paused, "answer");
  expect((await runTurn(thread, "c")).text).toBe("ask|b|ask|b|answer|c");
});

test("after a restart, a short reply is emitted even if it is a substring of earlier text", async () => {
  const builder = createSequentialGraph({
    a: () => createReplyUpdate("Say yes or no, please."),
    b: () => createReplyUpdate(interrupt("Well?")),
  });
  const store = storeFactories.sqlite();
  const first = await openHostedRuntime(builder, { store });
  const run = await first.thread().send("Go");
  await run.settled();
  await first.close();
  const view = await answerQuestions(await (await openHostedRuntime(builder, { store })).run(run.id), "yes");
  expect(view.text).toBe("Say yes or no, please.\n\nyes");
});
