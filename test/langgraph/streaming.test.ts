import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  Command,
  entrypoint,
  MessagesAnnotation,
  Overwrite,
  Send,
  START,
  StateGraph,
  StateSchema,
  task,
} from "@langchain/langgraph";
import { InMemoryCache } from "@langchain/langgraph-checkpoint";
import { createAgent, modelRetryMiddleware, tool } from "langchain";
import { expect, test } from "vitest";
import { z } from "zod";
import { agent } from "../../src/index.ts";
import { langGraph } from "../../src/langgraph/index.ts";
import { MOCK_USAGE } from "../support/model-responses.ts";
import { startModelServer } from "../support/model-server.ts";
import { openRuntime } from "../support/runtime.ts";
import {
  createChatModel,
  createCityTool,
  createReplyUpdate,
  createSequentialGraph,
  echoHistory,
  openHostedRuntime,
  runTurn,
} from "./fixtures.ts";

const createModelNode = (model) => async (state) => ({ messages: [await model.invoke(state.messages)] });

test("an agent streams its reasoning, tokens, tool calls, results and usage", async () => {
  const calls = [
    { name: "weather", input: { city: "Oslo" } },
    { name: "broken", input: { city: "Rome" } },
    { name: "missing", input: {} },
  ];
  const server = await startModelServer(
    { reasoning: "Look it up.", calls },
    { text: "It rains in Oslo.", finish: "length" },
  );
  const tools = [
    createCityTool("weather", () => "rain"),
    createCityTool("broken", () => Promise.reject(new Error("secret"))),
  ];
  const runtime = await openHostedRuntime(createAgent({ model: createChatModel(server), tools }));
  const run = await runtime.thread().send("Weather?");
  const events = await Array.fromAsync(run);
  const view = run.view();
  expect(view).toMatchObject({ status: "completed", text: "It rains in Oslo.", stopReason: "max_tokens" });
  expect(view.usage).toEqual([MOCK_USAGE, MOCK_USAGE]);
  expect(events.flatMap((event) => (event.type === "thought" ? event.text : [])).join("")).toBe("Look it up.");
  expect(view.tools.toSorted((a, b) => a.title.localeCompare(b.title))).toMatchObject([
    { title: "broken", status: "failed" },
    { title: "missing", status: "failed" },
    { title: "weather", input: { city: "Oslo" }, status: "completed", content: [{ text: "rain" }] },
  ]);
  expect(JSON.stringify(view)).not.toContain("secret");
});

test("each message of a turn begins a paragraph", async () => {
  const server = await startModelServer(
    { text: "Let me look.", calls: [{ name: "weather", input: { city: "Oslo" } }] },
    { text: "It rains." },
  );
  const graph = createAgent({ model: createChatModel(server), tools: [createCityTool("weather", () => "rain")] });
  expect((await runTurn((await openHostedRuntime(graph)).thread(), "Hi")).text).toBe("Let me look.\n\nIt rains.");
});

test("text is emitted before the model call ends", async () => {
  const server = await startModelServer({ text: "So far", interruption: "hang" });
  const run = await (await openHostedRuntime(createSequentialGraph({ ask: createModelNode(createChatModel(server)) })))
    .thread()
    .send("Go");
  await expect.poll(() => run.view().text, { timeout: 20_000 }).toBe("So far");
  await run.cancel();
  await server.requests[0].closed;
});

test("the messages of nested graphs are emitted once, and those of earlier turns are not repeated", async () => {
  const server = await startModelServer({ text: "one " }, { text: "three " });
  const inner = createSequentialGraph({
    ask: createModelNode(createChatModel(server)),
    note: () => createReplyUpdate("two "),
  }).compile();
  const graph = createSequentialGraph({
    middle: createSequentialGraph({ inner }).compile(),
    all: ({ messages }) => ({ messages }),
  });
  const thread = (await openHostedRuntime(graph)).thread();
  expect((await runTurn(thread, "a")).text).toBe("one two ");
  expect((await runTurn(thread, "b")).text).toBe("three two ");
});

test("a fan-out of subgraphs emits each reply once, and its branches share commits", async () => {
  const names = Array.from({ length: 40 }, (_, index) => `<${index}>`);
  const builder = new StateGraph(MessagesAnnotation).addNode(
    "branch",
    createSequentialGraph({ echoHistory }).compile(),
  );
  builder.addConditionalEdges(START, () => names.map((name) => new Send("branch", { messages: [name] })));
  const run = await (await openHostedRuntime(builder)).thread().send("Go");
  const steps = (await Array.fromAsync(run)).filter(({ type }) => type === "step");
  expect(run.view().text.split("\n\n").toSorted()).toEqual(names.toSorted());
  expect(steps.length).toBeLessThan(12);
});

test("streamed text copied into a new message is not repeated, and a nostream call is not emitted", async () => {
  const server = await startModelServer({ text: "route: left" }, { text: "Hello there" });
  const model = createChatModel(server);
  const node = async ({ messages }) => {
    await model.invoke(messages, { tags: ["nostream"] });
    return { messages: [new AIMessage(`${(await model.invoke(messages)).content}!`)] };
  };
  expect((await runTurn((await openHostedRuntime(createSequentialGraph({ node }))).thread(), "Hi")).text).toBe(
    "Hello there!",
  );
});

test("the JSON of a structured output call is not part of the reply", async () => {
  const model = createChatModel(await startModelServer({ text: '{"way":"joke"}' }, { text: "A joke." }));
  const router = model.withStructuredOutput(z.object({ way: z.string() }));
  const route = async ({ messages }) => {
    await router.invoke(messages);
    return {};
  };
  expect(
    (
      await runTurn(
        (await openHostedRuntime(createSequentialGraph({ route, ask: createModelNode(model) }))).thread(),
        "Hi",
      )
    ).text,
  ).toBe("A joke.");
});

test("the text of a failed attempt is retracted when the node is retried", async () => {
  const server = await startModelServer({ text: "Half a", interruption: "reset" }, { text: "Whole." });
  const retryPolicy = { initialInterval: 1, jitter: false, logWarning: false, retryOn: () => true };
  const graph = new StateGraph(MessagesAnnotation).addNode("ask", createModelNode(createChatModel(server)), {
    retryPolicy,
  });
  expect((await runTurn((await openHostedRuntime(graph.addEdge(START, "ask"))).thread(), "Hi")).text).toBe("Whole.");
});

test("a model retry inside a node retracts only the text of the failed call", async () => {
  const failingReply = { text: "Half a", interruption: "reset" } as const;
  const model = createChatModel(
    await startModelServer({ text: "First." }, failingReply, { text: "Whole." }, failingReply, { text: "Whole." }),
  );
  const node = async (state) => {
    await createModelNode(model)(state);
    return createModelNode(model.withFallbacks([model]))(state);
  };
  expect((await runTurn((await openHostedRuntime(createSequentialGraph({ node }))).thread(), "Hi")).text).toBe(
    "First.\n\nWhole.",
  );
  const graph = createAgent({ model, middleware: [modelRetryMiddleware({ initialDelayMs: 1 })] });
  expect((await runTurn((await openHostedRuntime(graph)).thread(), "Hi")).text).toBe("Whole.");
});

test("the tokens of parallel model calls do not interleave", async () => {
  const ask = createModelNode(
    createChatModel(await startModelServer({ text: "a".repeat(200) }, { text: "b".repeat(200) })),
  );
  const graph = new StateGraph(MessagesAnnotation).addNode({ x: ask, y: ask }).addEdge(START, "x").addEdge(START, "y");
  const { text } = await runTurn((await openHostedRuntime(graph)).thread(), "Hi");
  expect(text).toMatch(/^(a+\n\nb{200}(\n\na+)?|b+\n\na{200}(\n\nb+)?)$/);
  expect(text.replaceAll("\n", "")).toHaveLength(400);
});

test("messages in a Command and [role, content] tuples are emitted as replies", async () => {
  const graph = createSequentialGraph({
    a: () => new Command({ update: createReplyUpdate("tick") }),
    b: () => ({ messages: [["ai", "tick"]] }),
  });
  expect((await runTurn((await openHostedRuntime(graph)).thread(), "Hi")).text).toBe("tick\n\ntick");
});

test("chunks passed to config.writer become progress events", async () => {
  const createWriterNode = (chunk) => (_state, config) => {
    config.writer(chunk);
  };
  const graph = createSequentialGraph({
    a: createWriterNode("Looking"),
    inner: createSequentialGraph({ b: createWriterNode({ found: 3 }) }).compile(),
  });
  const events = await Array.fromAsync(await (await openHostedRuntime(graph)).thread().send("Go"));
  expect(events.flatMap((event) => (event.type === "progress" ? event.text : []))).toEqual(["Looking", '{"found":3}']);
});

test("a cached node, an Overwrite and a returnDirect tool each produce a reply", async () => {
  const cached = new StateGraph(MessagesAnnotation).addNode("a", () => createReplyUpdate("kept"), {
    cachePolicy: { keyFunc: () => "k" },
  });
  const runtime = await openHostedRuntime(cached.addEdge(START, "a").compile({ cache: new InMemoryCache() }));
  for (const message of ["a", "b"]) expect((await runTurn(runtime.thread(), message)).text).toBe("kept");
  const overwritingGraph = createSequentialGraph({
    a: () => createReplyUpdate("old "),
    b: () => ({ messages: new Overwrite([new AIMessage("new")]) }),
  });
  expect((await runTurn((await openHostedRuntime(overwritingGraph)).thread(), "Hi")).text).toBe("old new");
  const model = createChatModel(await startModelServer({ calls: [{ name: "look", input: {} }] }));
  const tools = [tool(() => "found", { name: "look", schema: z.object({}), returnDirect: true })];
  expect((await runTurn((await openHostedRuntime(createAgent({ model, tools }))).thread(), "Hi")).text).toBe("found");
});

test("an entrypoint that returns a message replies with its text, not its serialized form", async () => {
  const model = createChatModel(await startModelServer({ text: "Streamed." }));
  const flow = entrypoint("flow", (text) => (text === "ask" ? model.invoke(text) : [new AIMessage("Made.")]));
  const thread = (await openHostedRuntime(flow)).thread();
  expect(await runTurn(thread, "ask")).toMatchObject({ text: "Streamed.", artifacts: [] });
  expect(await runTurn(thread, "make")).toMatchObject({ text: "Made.", artifacts: [] });
});

test("file and data parts reach the model", async () => {
  const server = await startModelServer({ text: "Seen." });
  const parts = [
    { type: "text", text: "Look" },
    { type: "file", mediaType: "image/png", base64: "AAAA" },
    { type: "file", mediaType: "application/pdf", base64: "BBBB", name: "a.pdf" },
    { type: "file", url: "file:///a.ts", text: "let a" },
    { type: "data", data: { n: 1 } },
  ];
  await runTurn(
    (await openHostedRuntime(createSequentialGraph({ ask: createModelNode(createChatModel(server)) }))).thread(),
    { parts },
  );
  expect(server.requests[0].body.messages[0].content).toMatchObject([
    { text: "Look" },
    { image_url: { url: "data:image/png;base64,AAAA" } },
    { file: { file_data: "data:application/pdf;base64,BBBB", filename: "a.pdf" } },
    { text: "file:///a.ts:\nlet a" },
    { text: '{"n":1}' },
  ]);
});

const JokeState = Annotation.Root({ topic: Annotation(), joke: Annotation() });
const createJokeGraph = () =>
  createSequentialGraph({ tell: ({ topic }, { context }) => ({ joke: `${topic}${context?.mark ?? ""}` }) }, JokeState);

test("a graph without a messages channel accepts and returns JSON", async () => {
  const thread = (await openHostedRuntime(createJokeGraph())).thread();
  for (const message of ['{"topic":"cats"}', { parts: [{ type: "data", data: { topic: "cats" } }] }]) {
    expect((await runTurn(thread, message)).artifacts[0].parts[0].data).toEqual({ topic: "cats", joke: "cats" });
  }
  expect((await runTurn(thread, "cats")).failure).toMatchObject({ message: expect.stringContaining("topic, joke") });
  expect((await runTurn(thread, '{"lg_name":"Command"}')).failure.code).toBe("invalid_input");
});

test.each([
  ["zod", z.object({ topic: z.string(), joke: z.string().optional() })],
  ["StateSchema", new StateSchema({ topic: z.string(), joke: z.string().optional() })],
])("input that does not match a %s state is rejected with the validation error", async (_kind, state) => {
  const thread = (await openHostedRuntime(createSequentialGraph({ tell: () => ({ joke: "Ha" }) }, state))).thread();
  const { failure } = await runTurn(thread, '{"topic":5}');
  expect(failure).toMatchObject({ code: "invalid_input", message: expect.stringMatching(/topic.*expected string/) });
  expect((await runTurn(thread, '{"topic":"cats"}')).status).toBe("completed");
});

test("a Set or a Map in the result keeps its items", async () => {
  const graph = createSequentialGraph(
    { tell: () => ({ topic: new Set(["a"]), joke: new Map([["b", 1]]) }) },
    JokeState,
  );
  const { artifacts } = await runTurn((await openHostedRuntime(graph)).thread(), "{}");
  expect(artifacts[0].parts[0].data).toEqual({ topic: ["a"], joke: { b: 1 } });
});

test("the input, output and config options override the defaults", async () => {
  const graph = langGraph(createJokeGraph(), {
    config: ({ principal }) => ({ context: { mark: ` for ${principal}` } }),
  });
  const mapped = agent({ name: "a", graph, input: ({ text }) => ({ topic: text }), output: ({ joke }) => joke });
  expect((await runTurn((await openRuntime(mapped)).thread({ principal: "ann" }), "cats")).text).toBe("cats for ann");
});

test("an entrypoint receives the message text, and its result is the reply", async () => {
  const toUpperCase = task("shout", (text) => text.toUpperCase());
  const runtime = await openHostedRuntime(entrypoint("flow", async (text) => `${await toUpperCase(text)}!`));
  expect((await runTurn(runtime.thread(), "hi")).text).toBe("HI!");
});

test("the default recursionLimit allows 14 rounds of tool calls, and the graph's own limit overrides it", async () => {
  const round = { calls: [{ name: "look", input: { city: "Oslo" } }] };
  const model = createChatModel(
    await startModelServer(...Array(14).fill(round), { text: "Done." }, ...Array(5).fill(round)),
  );
  const graph = createAgent({ model, tools: [createCityTool("look", () => "")] });
  expect((await runTurn((await openHostedRuntime(graph)).thread(), "Go")).text).toBe("Done.");
  const limited = await openHostedRuntime(graph.withConfig({ recursionLimit: 3 }));
  expect((await runTurn(limited.thread(), "Go")).failure.code).toBe("step_limit");
});

test("a failure has an error code and does not expose the exception's message", async () => {
  const infiniteLoop = createSequentialGraph({ loop: () => ({}) }).addEdge("loop", "loop");
  const limited = infiniteLoop.compile().withConfig({ recursionLimit: 5 });
  expect((await runTurn((await openHostedRuntime(limited)).thread(), "Go")).failure.code).toBe("step_limit");
  const { failure } = await runTurn(
    (await openHostedRuntime(createSequentialGraph({ bad: () => Promise.reject(new Error("secret")) }))).thread(),
    "Go",
  );
  expect(failure).toMatchObject({ code: "internal", message: expect.not.stringContaining("secret") });
  expect(() => langGraph({})).toThrow("must be a compiled graph");
});

test("the observer records only a node that threw as failed", async () => {
  const outcomes = new Map();
  const begin = ({ name }) => ({ begin, within: (work) => work(), end: (outcome) => outcomes.set(name, outcome) });
  const graph = createSequentialGraph({ good: () => ({}), bad: () => Promise.reject(new Error("no")) });
  await runTurn((await openHostedRuntime(graph, { observer: { begin } })).thread(), "Go");
  expect(Object.fromEntries(outcomes)).toMatchObject({ start: "completed", good: "completed", bad: "internal" });
});

test("the topology lists the nodes and edges of the graph", () => {
  const { program } = agent({ name: "a", graph: langGraph(createSequentialGraph({ a: echoHistory, b: echoHistory })) });
  expect(program.topology.nodes.map(({ name }) => name)).toEqual(["a", "b"]);
  expect(program.topology.edges).toContainEqual({ from: "a", to: "b", conditional: false });
});

test("the keys of a separate input schema determine the default input", async () => {
  const state = Annotation.Root({ ...MessagesAnnotation.spec, topic: Annotation() });
  const builder = new StateGraph({ state, input: Annotation.Root({ topic: Annotation() }) })
    .addNode("write", ({ topic }) => createReplyUpdate(`About ${topic}`))
    .addEdge(START, "write");
  expect((await runTurn((await openHostedRuntime(builder)).thread(), "tides")).text).toBe("About tides");
});
