import { AIMessage, ToolMessage } from "@langchain/core/messages";
import {
  createAgent,
  createMiddleware,
  humanInTheLoopMiddleware,
  modelCallLimitMiddleware,
  modelRetryMiddleware,
  piiMiddleware,
} from "langchain";
import { describe, expect, test, vi } from "vitest";
import { startModelServer } from "../support/model-server.ts";
import {
  answerQuestions,
  createChatModel,
  createCityTool,
  createDeployer,
  createSequentialGraph,
  openHostedRuntime,
  runTurn,
} from "./fixtures.ts";

const ADDRESS = "ann@example.com";
const calls = [{ name: "look", input: { city: "Oslo" } }];
const redact = (message) => message.text.replaceAll(ADDRESS, "[REDACTED_EMAIL]");
const rewriteReply = (message) => new AIMessage({ id: message.id, content: redact(message) });

/** Text is stored in chunks, which are joined so that the address cannot hide across them. */
function expectNoLeak(run) {
  const events = run.events();
  expect(JSON.stringify(events) + events.map(({ text }) => text ?? "").join("")).not.toContain(ADDRESS);
}

const PLACEMENTS = [
  ["that is the hosted graph", (agent) => agent],
  ["whose compiled graph is hosted", (agent) => agent.graph],
  ["that is a subgraph", (agent) => createSequentialGraph({ inner: agent.graph })],
  ["that a node invokes", (agent) => createSequentialGraph({ outer: (state) => agent.invoke(state) })],
];

describe.each(PLACEMENTS)("an agent %s", (_placement, toGraph) => {
  async function startRun(middleware, ...turns) {
    const server = await startModelServer(...turns);
    const tools = [createCityTool("look", () => `found ${ADDRESS}`)];
    const graph = toGraph(createAgent({ model: createChatModel(server), tools, middleware }));
    const thread = (await openHostedRuntime(graph)).thread();
    return { server, thread, run: await thread.send("Go") };
  }

  test.each([
    ["piiMiddleware", piiMiddleware("email", { applyToOutput: true })],
    ["afterModel", { afterModel: ({ messages }) => ({ messages: [rewriteReply(messages.at(-1))] }) }],
    ["afterAgent", { afterAgent: ({ messages }) => ({ messages: [rewriteReply(messages.at(-1))] }) }],
    ["wrapModelCall", { wrapModelCall: async (request, handler) => rewriteReply(await handler(request)) }],
  ])("emits and stores only the reply that %s has rewritten", async (name, hooks) => {
    const reply = { reasoning: `Use ${ADDRESS}`, text: `Write to ${ADDRESS}.`, finish: "length" };
    const { run } = await startRun([createMiddleware({ name, ...hooks })], reply);
    expect(await run.settled()).toMatchObject({ text: "Write to [REDACTED_EMAIL].", stopReason: "max_tokens" });
    expectNoLeak(run);
  });

  test("emits and stores only redacted tool results, and each reply once", async () => {
    const pii = piiMiddleware("email", { applyToOutput: true, applyToToolResults: true });
    const { run } = await startRun([pii], { text: `Asking ${ADDRESS}.`, calls }, { text: "Done." });
    expect(await run.settled()).toMatchObject({
      text: "Asking [REDACTED_EMAIL].\n\nDone.",
      tools: [{ title: "look", status: "completed", content: [{ text: "found [REDACTED_EMAIL]" }] }],
    });
    expectNoLeak(run);
  });

  test("shows a tool result as wrapToolCall returns it", async () => {
    const wrapToolCall = async (request, handler) =>
      new ToolMessage({ tool_call_id: request.toolCall.id, content: redact(await handler(request)) });
    const { run } = await startRun([createMiddleware({ name: "filter", wrapToolCall })], { calls }, { text: "Done." });
    expect((await run.settled()).tools).toMatchObject([{ content: [{ text: "found [REDACTED_EMAIL]" }] }]);
    expectNoLeak(run);
  });

  test.each([
    ["reply", { applyToOutput: true }, { text: `Write to ${ADDRESS}.` }],
    ["tool result", { applyToToolResults: true }, { calls }],
  ])("leaves no trace of a blocked %s", async (_kind, options, turn) => {
    const pii = piiMiddleware("email", { strategy: "block", ...options });
    const { server, thread, run } = await startRun([pii], turn, { text: "Fine." });
    expect(await run.settled()).toMatchObject({ status: "failed", text: "" });
    expectNoLeak(run);
    expect((await runTurn(thread, "Again")).text).toBe("Fine.");
    expect(JSON.stringify(server.requests[1].body)).not.toContain(ADDRESS);
  });

  test("emits only the refusal that a hook appends to a reply", async () => {
    const afterModel = { canJumpTo: ["end"], hook: () => ({ messages: [new AIMessage("Blocked.")], jumpTo: "end" }) };
    const { run } = await startRun([createMiddleware({ name: "guard", afterModel })], { text: "Unsafe." });
    expect((await run.settled()).text).toBe("Blocked.");
  });

  test("streams tokens if it has no middleware", async () => {
    const { run } = await startRun([], { text: "So far", interruption: "hang" });
    await expect.poll(() => run.view().text, { timeout: 20_000 }).toBe("So far");
    await run.cancel();
  });

  test.each([false, true])("stores no unredacted output at an approval (restart: %s)", async (shouldRestart) => {
    const server = await startModelServer({ text: `Asking ${ADDRESS}.`, calls }, { text: "Done." });
    const middleware = [
      piiMiddleware("email", { applyToOutput: true, applyToToolResults: true }),
      humanInTheLoopMiddleware({ interruptOn: { look: true } }),
    ];
    const tools = [createCityTool("look", () => ADDRESS)];
    const graph = toGraph(createAgent({ model: createChatModel(server), tools, middleware }));
    const deploy = createDeployer();
    let run = await (await deploy(graph)).thread().send("Go");
    await run.settled();
    if (shouldRestart) run = await (await deploy(graph)).run(run.id);
    expect(await answerQuestions(run, true)).toMatchObject({
      text: shouldRestart ? "Done." : "Asking [REDACTED_EMAIL].\n\nDone.",
      tools: [{ status: "completed", content: [{ text: "[REDACTED_EMAIL]" }] }],
    });
    expectNoLeak(run);
  });
});

test("middleware that leaves output unchanged does not stop the stream", async () => {
  const model = createChatModel(await startModelServer({ text: "So far", interruption: "hang" }));
  const middleware = [
    piiMiddleware("email"),
    modelRetryMiddleware(),
    modelCallLimitMiddleware({ runLimit: 5 }),
    humanInTheLoopMiddleware({ interruptOn: {} }),
  ];
  const run = await (await openHostedRuntime(createAgent({ model, middleware }))).thread().send("Go");
  await expect.poll(() => run.view().text, { timeout: 20_000 }).toBe("So far");
  await run.cancel();
});

test("a result that is finished when a parallel call pauses is stored redacted, and its tool runs once", async () => {
  const server = await startModelServer(
    { calls: [...calls, { name: "book", input: { city: "Rome" } }] },
    { text: "Ok" },
  );
  const look = vi.fn(() => ADDRESS);
  const graph = createAgent({
    model: createChatModel(server),
    tools: [createCityTool("look", look), createCityTool("book", () => "booked")],
    middleware: [
      piiMiddleware("email", { applyToToolResults: true }),
      humanInTheLoopMiddleware({ interruptOn: { book: true }, interruptMode: "per_call" }),
    ],
  });
  const deploy = createDeployer();
  const paused = await (await deploy(graph)).thread().send("Go");
  await paused.settled();
  const run = await (await deploy(graph)).run(paused.id);
  expect((await answerQuestions(run, true)).text).toBe("Ok");
  expect(server.requests[1].results).toEqual(["[REDACTED_EMAIL]", "booked"]);
  expect(look).toHaveBeenCalledTimes(1);
  expectNoLeak(run);
});

test("the text of an agent inside a tool does not bypass the middleware of the outer agent", async () => {
  const model = createChatModel(await startModelServer({ calls }, { text: ADDRESS }, { text: "Done." }));
  const inner = createAgent({ model });
  const look = createCityTool("look", async () => (await inner.invoke({ messages: "Who?" })).messages.at(-1).text);
  const middleware = [piiMiddleware("email", { applyToToolResults: true })];
  const run = await (await openHostedRuntime(createAgent({ model, tools: [look], middleware }))).thread().send("Go");
  expect((await run.settled()).text).toBe("Done.");
  expectNoLeak(run);
});
