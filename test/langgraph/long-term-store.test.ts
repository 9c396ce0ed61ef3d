import { readFileSync } from "node:fs";
import { join } from "node:path";
import { AIMessage } from "@langchain/core/messages";
import { entrypoint, getStore, InMemoryStore, interrupt } from "@langchain/langgraph";
import * as fc from "fast-check";
import { createAgent } from "langchain";
import { expect, test, vi } from "vitest";
import type { Memory } from "../../src/core/memory.ts";
import { agent, sqliteStore } from "../../src/index.ts";
import { langGraph } from "../../src/langgraph/index.ts";
import { loadLangGraph } from "../../src/langgraph/library.ts";
import { createLongTermStore } from "../../src/langgraph/long-term-store.ts";
import { runCli } from "../support/cli.ts";
import { startModelServer } from "../support/model-server.ts";
import { createTempDirectory, openRuntime } from "../support/runtime.ts";
import {
  answerQuestions,
  createChatModel,
  createCityTool,
  createDeployer,
  createLangGraphProject,
  createReplyUpdate,
  createSequentialGraph,
  openHostedRuntime,
  runTurn,
} from "./fixtures.ts";

const library = await loadLangGraph();

/** Returns the `Memory` that a new runtime gives to a program. */
async function openMemory(options = {}) {
  let memory: Memory;
  const program = {
    createInitialState: () => ({}),
    merge: (state) => state,
    run: async (run) => {
      memory = run.getMemory();
    },
  };
  await runTurn((await openRuntime({ name: "memory", program }, options)).thread(), "Go");
  return memory;
}

const createStore = (memory, ...seedStores) => createLongTermStore({ memory, library, seedStores });

/** Embeds a text as its count of each of three letters. */
function createIndex(fields = ["text"], model = "letters") {
  const embedText = (text: string) => [..."abc"].map((letter) => text.split(letter).length - 1);
  const embeddings = {
    model,
    embedQuery: async (text) => embedText(text),
    embedDocuments: vi.fn(async (texts) => texts.map(embedText)),
  };
  return { dims: 3, fields, embeddings };
}

const label = fc.constantFrom("a", "ab", "B", "é/\ud800", "x".repeat(1100));
const namespace = fc.array(label, { minLength: 1, maxLength: 2 });
const key = fc.constantFrom("z", "a", "", "k:\0", "y".repeat(2000));
const value = fc.record({ count: fc.nat(3), text: fc.constantFrom("a", "ab", "abc", "bcc") });
const page = { limit: fc.option(fc.nat(6), { nil: undefined }), offset: fc.option(fc.nat(2), { nil: undefined }) };
const path = fc.option(fc.array(fc.oneof(label, fc.constant("*")), { maxLength: 2 }), { nil: undefined });
const filter = fc.constantFrom(undefined, { count: 1 }, { count: { $gte: 2 }, text: { $in: ["a", "ab"] } });
const createCall = (method, ...args) => fc.tuple(fc.constant(method), ...args);
const putCall = createCall("put", namespace, key, value);
const call = fc.oneof(
  { arbitrary: putCall, weight: 3 },
  createCall("get", namespace, key),
  createCall("delete", namespace, key),
  createCall("search", fc.array(label, { maxLength: 2 }), fc.record({ filter, ...page })),
  createCall(
    "listNamespaces",
    fc.record({ prefix: path, suffix: path, maxDepth: fc.constantFrom(undefined, 1), ...page }),
  ),
);

const omitTimestamps = (result) =>
  JSON.parse(JSON.stringify(result ?? null, (name, item) => (name.endsWith("edAt") ? undefined : item)));

test("any sequence of calls has the results of an InMemoryStore with the same seeded items", async () => {
  const calls = fc.array(call, { minLength: 20, maxLength: 80 });
  const property = fc.asyncProperty(fc.array(putCall, { maxLength: 8 }), calls, async (seeds, calls) => {
    const reference = new InMemoryStore();
    const seedStore = new InMemoryStore();
    for (const [, ...args] of seeds) await Promise.all([reference.put(...args), seedStore.put(...args)]);
    const seededItems = structuredClone(await seedStore.search([], { limit: 100 }));
    const memory = await openMemory();
    for (const [method, ...args] of [...calls, ["search", [], { limit: 100 }]]) {
      const actual = await createStore(memory, seedStore)[method](...args);
      // An InMemoryStore creates the namespace of an absent item that it is asked to delete.
      if (method === "delete" && !(await reference.get(...args))) continue;
      expect(omitTimestamps(actual)).toEqual(omitTimestamps(await reference[method](...args)));
    }
    expect(await seedStore.search([], { limit: 100 })).toEqual(seededItems);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("a batch reads before it writes, keeps the order of its writes, and validates its namespaces", async () => {
  const operations = [
    ...["c", "a", "c", "b"].map((key, count) => ({ namespace: [key === "a" ? "y" : "z"], key, value: { count } })),
    { namespace: ["z"], key: "c" },
  ];
  const [actual, expected] = await Promise.all(
    [createStore(await openMemory()), new InMemoryStore()].map(async (store) => [
      await store.batch(operations),
      await store.search([]),
      await store.batch([{ namespace: ["a:b"], key: "", value: {} }]).catch(({ name }) => name),
    ]),
  );
  expect(omitTimestamps(actual)).toEqual(omitTimestamps(expected));
});

test("values keep their types, and an update keeps createdAt", async () => {
  const store = createStore(await openMemory());
  const value = { date: new Date(5), tags: new Set(["a"]), absent: undefined, lc: "date", reply: new AIMessage("Hi") };
  await store.put(["a"], "k", {});
  const { createdAt } = await store.get(["a"], "k");
  await vi.waitUntil(() => Date.now() > createdAt.getTime());
  await store.put(["a"], "k", value);
  const item = await store.get(["a"], "k");
  expect(item).toMatchObject({ createdAt, value: { ...value, reply: expect.any(AIMessage) } });
  expect(item.updatedAt.getTime()).toBeGreaterThan(createdAt.getTime());
});

test("a read costs what it returns, and a scan crosses pages", async () => {
  const memory = await openMemory();
  const store = createStore(memory);
  const createPuts = (getNamespace) =>
    Array.from({ length: 1100 }, (_, count) => ({ namespace: getNamespace(count), key: `${count}`, value: { count } }));
  await store.batch([...createPuts(() => ["large"]), ...createPuts((count) => ["many", `${count}`])]);
  expect(await store.search(["large"], { filter: { count: 1099 } })).toMatchObject([{ key: "1099" }]);
  expect(await store.listNamespaces({ limit: 2000 })).toHaveLength(1101);
  const spies = [vi.spyOn(memory, "get"), vi.spyOn(memory, "list")];
  await store.get(["large"], "7");
  await store.search(["large"], { limit: 3 });
  await store.search(["many", "7"]);
  await store.listNamespaces({ prefix: ["many", "7"] });
  expect(spies.flatMap(({ mock }) => mock.settledResults.flatMap(({ value }) => value))).toHaveLength(12);
});

test("concurrent writes and deletions leave get and search in agreement", async () => {
  const writes = fc.array(fc.option(fc.record({ count: fc.nat() }), { freq: 2 }), { minLength: 2, maxLength: 3 });
  const property = fc.asyncProperty(fc.scheduler(), writes, async (scheduler, values) => {
    const memory = await openMemory();
    const store = createStore(memory);
    await store.put(["a"], "k", {});
    const schedule = (method) => (key, value) =>
      scheduler.schedule(Promise.resolve()).then(() => memory[method](key, value));
    const scheduledStore = createStore({ get: schedule("get"), set: schedule("set"), delete: schedule("delete") });
    await scheduler.waitFor(Promise.all(values.map((value) => scheduledStore.put(["a"], "k", value))));
    expect(await store.search(["a"])).toEqual([await store.get(["a"], "k")].filter(Boolean));
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a write over maxMemoryBytes fails, and deleting an item frees its bytes", async () => {
  const store = createStore(await openMemory({ limits: { maxMemoryBytes: 2000 } }));
  const value = { text: "x".repeat(1000) };
  await store.put(["a"], "first", value);
  await expect(store.put(["a"], "second", value)).rejects.toThrow("maxMemoryBytes");
  await store.delete(["a"], "first");
  await store.put(["a"], "second", value);
  expect(await store.search(["a"])).toMatchObject([{ key: "second" }]);
});

test("a query ranks seeded and stored items as InMemoryStore does, and embeds each once", async () => {
  const index = createIndex();
  const memory = await openMemory();
  const reference = new InMemoryStore({ index: createIndex() });
  const seedStore = new InMemoryStore({ index });
  for (const store of [reference, seedStore]) await store.put(["docs"], "seeded", { text: "aab" });
  for (const store of [reference, createStore(memory, seedStore)]) {
    await store.put(["docs"], "unindexed", { text: "a" }, false);
    await store.put(["docs"], "far", { text: "acc" });
    await store.put(["docs", "x"], "near", { text: "b", titles: ["c", "a"] }, ["titles[*]"]);
  }
  index.embeddings.embedDocuments.mockClear();
  for (const options of [{}, { limit: 1, offset: 1 }, { filter: { text: "acc" } }]) {
    const expected = await reference.search(["docs"], { query: "a", ...options });
    expect(await createStore(memory, seedStore).search(["docs"], { query: "a", ...options })).toMatchObject(
      expected.map(({ key, score }) => ({ key, score: score && expect.closeTo(score) })),
    );
  }
  expect(index.embeddings.embedDocuments).not.toHaveBeenCalled();
});

test("items are embedded again, once, after an index is added or changed", async () => {
  const memory = await openMemory();
  await createStore(memory).put(["docs"], "k", { text: "a", title: "b" });
  for (const [index, score] of [
    [createIndex(), 1],
    [createIndex(["title"]), 0],
    [createIndex(["title"], "other"), 0],
  ]) {
    const store = createStore(memory, new InMemoryStore({ index }));
    await store.search(["docs"], { query: "a" });
    expect(await store.search(["docs"], { query: "a" })).toMatchObject([{ score }]);
    expect(index.embeddings.embedDocuments).toHaveBeenCalledOnce();
  }
});

/** Stores the message, and replies with the previous one. It mutates the item that it reads. */
async function replaceNote({ messages }) {
  const store = getStore();
  const note = (await store.get(["notes"], "last"))?.value ?? { text: "none" };
  const reply = createReplyUpdate(note.text);
  note.text = messages.at(-1).content;
  await store.put(["notes"], "last", note);
  return reply;
}

async function seedNote(store = new InMemoryStore()) {
  await store.put(["notes"], "last", { text: "seeded" });
  return store;
}

const compileNoteGraph = (store?) => createSequentialGraph({ replaceNote }).compile({ store });
const compileParentGraph = (store) => createSequentialGraph({ child: compileNoteGraph(store) }).compile();
const sendMessage = async (runtime, principal, text) => (await runTurn(runtime.thread({ principal }), text)).text;

test.each([
  ["no store", "none", () => compileNoteGraph()],
  ["an InMemoryStore", "seeded", compileNoteGraph],
  ["an InMemoryStore in a subgraph", "seeded", compileParentGraph],
  [
    "the functional API",
    "seeded",
    (store) =>
      entrypoint(
        { name: "notes", store },
        async (content) => (await replaceNote({ messages: [{ content }] })).messages[0].content,
      ),
  ],
])("a graph with %s has a store per principal that survives a restart", async (_description, initialText, compile) => {
  const deploy = createDeployer();
  const first = await deploy(compile(await seedNote()));
  expect([await sendMessage(first, "ann", "a"), await sendMessage(first, "bob", "b")]).toEqual([
    initialText,
    initialText,
  ]);
  const second = await deploy(compile(await seedNote()));
  expect([await sendMessage(second, "ann", "c"), await sendMessage(second, "bob", "d")]).toEqual(["a", "b"]);
});

test("a tool of createAgent gets the store", async () => {
  const call = { calls: [{ name: "count", input: { city: "Oslo" } }] };
  const model = await startModelServer(call, { text: "One." }, call, { text: "Two." });
  const count = createCityTool("count", async ({ city }, { store }) => {
    await store.put([city], crypto.randomUUID(), {});
    return `${(await store.search([city])).length}`;
  });
  const deploy = createDeployer();
  for (const expected of ["1", "2"]) {
    const runtime = await deploy(
      createAgent({ model: createChatModel(model), tools: [count], store: new InMemoryStore() }),
    );
    await runTurn(runtime.thread(), "Go");
    expect(model.requests.at(-1).results).toEqual([expected]);
  }
});

/** A store with its own `batch`, which graphport therefore does not replace. */
class CustomStore extends InMemoryStore {
  override batch(operations) {
    return super.batch(operations);
  }
}

test.each([
  ["a persistent store", CustomStore, (store) => langGraph(compileNoteGraph(store))],
  ["a subgraph's persistent store", CustomStore, (store) => langGraph(compileParentGraph(store))],
  ["a store in the config", InMemoryStore, (store) => langGraph(compileNoteGraph(), { config: { store } })],
  [
    "any store if the config's is undefined",
    InMemoryStore,
    (store) => langGraph(compileNoteGraph(store), { config: { store: undefined } }),
  ],
])("a graph keeps %s", async (_description, StoreClass, createGraph) => {
  const store = new StoreClass();
  await sendMessage(await openRuntime(agent({ name: "notes", graph: createGraph(store) })), "ann", "a");
  expect((await store.get(["notes"], "last")).value).toEqual({ text: "a" });
});

test("a node that runs again after an interrupt reads the current value", async () => {
  const store = await seedNote();
  const node = async (state, { store }) => {
    if (state.messages[0].content !== "Ask") return replaceNote(state);
    const { value } = await store.get(["notes"], "last");
    interrupt("Continue?");
    return createReplyUpdate(value.text);
  };
  const runtime = await openHostedRuntime(createSequentialGraph({ node }).compile({ store }));
  const run = await runtime.thread().send("Ask");
  await run.settled();
  await runTurn(runtime.thread(), "changed");
  expect((await answerQuestions(run, "yes")).text).toBe("changed");
});

test("erasePrincipal removes the items of that principal, also from the file", async () => {
  const file = join(createTempDirectory(), "state.db");
  const runtime = await openHostedRuntime(compileNoteGraph(), { store: sqliteStore(file) });
  await sendMessage(runtime, "ann", "text-of-ann");
  await sendMessage(runtime, "bob", "text-of-bob");
  await runtime.erasePrincipal("ann");
  expect([await sendMessage(runtime, "ann", "a"), await sendMessage(runtime, "bob", "b")]).toEqual([
    "none",
    "text-of-bob",
  ]);
  await runtime.close();
  expect(["text-of-ann", "text-of-bob"].map((text) => readFileSync(file).includes(text))).toEqual([false, true]);
});

test.each(["langgraph.json", "graph.mjs"])("the store of %s outlives the process", async (path) => {
  const cwd = createLangGraphProject({
    "langgraph.json": JSON.stringify({ graphs: { notes: "./graph.mjs:graph" } }),
    "graph.mjs": `import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
      const append = async ({ messages }, { store }) => {
        await store.put(["notes"], crypto.randomUUID(), { text: messages.at(-1).content });
        return { messages: [["ai", (await store.search(["notes"])).map(({ value }) => value.text).join()]] };
      };
      export const graph = new StateGraph(MessagesAnnotation).addNode({ append }).addEdge(START, "append").compile();`,
  });
  await runCli(["chat", "--store", "state.db", path, "a"], { cwd });
  expect(await runCli(["chat", "--store", "state.db", path, "b"], { cwd })).toMatchObject({
    stdout: "a,b\n",
    stderr: "",
  });
});
