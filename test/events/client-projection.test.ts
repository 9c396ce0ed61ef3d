import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { compactClientEvents } from "../../src/events/client-events.ts";
import { ClientProjection } from "../../src/events/client-projection.ts";
import { START_CURSOR } from "../../src/events/cursor.ts";
import { agent, END, graph, START } from "../../src/index.ts";
import { createGraphAgent, createSingleNodeAgent, startPausedRun } from "../runtime/helpers.ts";
import { createGate, openRuntime, storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";

const RETRY = { retry: { attempts: 3, delayMs: 0 } };

const filterEvents = (events, ...types) => events.filter(({ type }) => types.includes(type));
const getDeltaTexts = (events) => filterEvents(events, "message_delta").map(({ text }) => text);
const getMessageTexts = (events) => getDeltaTexts(compactClientEvents(events));

function createParallelAgent(nodes, nodeOptions = {}) {
  const names = Object.keys(nodes);
  const edges = { [START]: names, ...Object.fromEntries(names.map((name) => [name, END])) };
  const options = Object.fromEntries(names.map((name) => [name, nodeOptions]));
  return createGraphAgent(graph({}).nodes(nodes, options).edges(edges));
}

/** Runs `testAgent` until it settles, and returns the client events that a watcher received. */
async function collectEvents(testAgent, options = {}) {
  const run = await (await openRuntime(testAgent)).thread().send("go");
  const events = [];
  run.watchClientEvents((batch) => events.push(...batch), { from: START_CURSOR, ...options });
  await run.settled();
  return events;
}

const createSpeaker = (name) => async (_state, ctx) => {
  ctx.say(`${name}1 `);
  await sleep(2);
  ctx.say(`${name}2 `);
};

describe("messages", () => {
  test("parallel nodes have separate messages, which a sequential projection does not interleave", async () => {
    const testAgent = createParallelAgent({ a: createSpeaker("A"), b: createSpeaker("B") });
    const events = await collectEvents(testAgent);
    expect(getDeltaTexts(events)).toEqual(["A1 ", "B1 ", "A2 ", "B2 "]);
    expect(getMessageTexts(events)).toEqual(["A1 A2 ", "B1 B2 "]);
    expect(getDeltaTexts(await collectEvents(testAgent, { sequential: true })).join("")).toBe("A1 A2 B1 B2 ");
  });

  test("parallel steps have separate messages, and consecutive or nested steps share one", async () => {
    const events = await collectEvents(async (_input, ctx) => {
      await Promise.all(["A", "B"].map((name) => ctx.step(name, () => createSpeaker(name)({}, ctx))));
      ctx.tool("t", {});
      ctx.say("1");
      await ctx.step("outer", async () => {
        ctx.say("2");
        await ctx.step("inner", () => ctx.say("3"));
        ctx.say("4");
      });
      await ctx.step("next", () => ctx.say("5"));
    });
    expect(getMessageTexts(events)).toEqual(["A1 A2 ", "B1 B2 ", "12345"]);
  });

  test.each([0, 20])(
    "a waiting node does not withhold text that a parallel node emits %i ms later",
    async (delayMs) => {
      const testAgent = createParallelAgent({
        async a(_state, ctx) {
          ctx.say("A1 ");
          await ctx.sleep("wait", "1d");
        },
        async b(state, ctx) {
          if (delayMs > 0) await sleep(delayMs);
          await createSpeaker("B")(state, ctx);
        },
      });
      const run = await (await openRuntime(testAgent)).thread().send("go");
      await waitUntil(() => run.status === "suspended");
      const events = run.getClientEvents({ sequential: true });
      expect(getDeltaTexts(events).join("")).toBe("A1 B1 B2 ");
      expect(events.at(-1)).toMatchObject({ type: "status", status: "suspended" });
    },
  );

  test("a retry replaces the text of its message and removes its artifacts", async () => {
    let attemptCount = 0;
    const node = async (_state, ctx) => {
      attemptCount++;
      ctx.artifact({ parts: [{ type: "text", text: `file ${attemptCount}` }] });
      ctx.say(`attempt ${attemptCount}`);
      if (attemptCount === 1) throw new Error("transient");
    };
    const events = await collectEvents(createSingleNodeAgent({}, node, RETRY));
    const [{ messageId }] = filterEvents(events, "message_start");
    const [firstArtifact, secondArtifact] = filterEvents(events, "artifact");
    expect(filterEvents(events, "message_replace", "content_removed")).toEqual([
      { type: "message_replace", messageId, kind: "text", text: "" },
      { type: "content_removed", messageId: firstArtifact.messageId, artifactId: secondArtifact.artifactId },
    ]);
    expect(getMessageTexts(events)).toEqual(["attempt 2"]);
  });

  test("a split surrogate pair stays whole, also across a tool call, and a lone one is replaced", async () => {
    const events = await collectEvents(async (_input, ctx) => {
      for (const chunk of ["a\ud83d", "\ude00", "\ud83d"]) ctx.say(chunk);
      ctx.tool("t", {});
      for (const chunk of ["\ude01", "\ude02"]) ctx.say(chunk);
    });
    expect(getDeltaTexts(events)).toEqual(["a", "😀", "😁", "\ufffd"]);
  });

  test("a rollback retracts the output that was not persisted", () => {
    const log = [
      { type: "accepted", at: 0, prompt: { id: "p", parts: [] }, origin: "test" },
      { type: "text", task: "1.0", text: "kept " },
      { type: "text", task: "1.0", text: "lost" },
      { type: "artifact", task: "1.0", id: "f", artifact: { parts: [] } },
      { type: "text", task: "1.1", text: "lost too" },
    ];
    const projection = new ClientProjection(log);
    const events = log.flatMap((event, index) => projection.applyEvent(event, index));
    log.length = 2;
    events.push(...projection.applyEvent({ type: "retracted", task: "", from: 2 }, 1));
    expect(getMessageTexts(events)).toEqual(["kept "]);
    expect(filterEvents(compactClientEvents(events), "artifact")).toEqual([]);
  });
});

test("a paused watcher receives nothing, and then one delta for each call of say", async () => {
  const gate = createGate();
  const runtime = await openRuntime(async (_input, ctx) => {
    await gate;
    for (const word of ["a", "b", "c"]) ctx.say(word);
  });
  const run = await runtime.thread().send("go");
  const events = [];
  const watcher = run.watchClientEvents((batch, self) => {
    events.push(...batch);
    if (getDeltaTexts(batch).includes("a")) self.pause();
  });
  gate.release();
  await run.settled();
  expect(getDeltaTexts(events)).toEqual(["a"]);
  watcher.resume();
  expect(getDeltaTexts(events)).toEqual(["a", "b", "c"]);
  expect(events.at(-1)).toMatchObject({ type: "status", status: "completed" });
});

test("a question that requires a role has no events, and the end of the run closes the others", async () => {
  const { run, questions } = await startPausedRun(async (_input, ctx) => {
    await ctx.ask("first", { prompt: "First?" });
    await Promise.all([ctx.ask("gated", { prompt: "Secret?", role: "manager" }), ctx.ask("last", { prompt: "Last?" })]);
  });
  await run.answer(questions[0].id, "yes");
  await waitUntil(() => run.view().questions.length > 0);
  await run.cancel();
  const events = filterEvents(run.getClientEvents(), "question_opened", "question_closed");
  expect(events.map(({ question, reason, answer }) => [question.prompt, reason, answer])).toEqual([
    ["First?", undefined, undefined],
    ["First?", "answered", { value: "yes" }],
    ["Last?", undefined, undefined],
    ["Last?", "run_ended", undefined],
  ]);
});

test("a question that is not answered in time is closed as expired", async () => {
  const { run } = await startPausedRun((_input, ctx) => ctx.ask("name", { prompt: "Name?", timeout: 20 }));
  await waitUntil(() => run.status === "completed");
  expect(filterEvents(run.getClientEvents(), "question_closed")).toMatchObject([{ reason: "expired" }]);
});

test("a transcript keeps a message's text on each side of a suspension", async () => {
  const events = await collectEvents(async (_input, ctx) => {
    for (const word of ["a", "b"]) ctx.say(word);
    await ctx.sleep("wait", 50);
    for (const word of ["c", "d"]) ctx.say(word);
  });
  expect(filterEvents(events, "message_start", "wait_started")).toHaveLength(2);
  const transcript = filterEvents(compactClientEvents(events), "message_delta", "status");
  expect(transcript.map(({ text, status }) => text ?? status).join(" ")).toBe(
    "submitted working ab suspended submitted working cd completed",
  );
});

test("the total cost is omitted from the first call in another currency on", async () => {
  const events = await collectEvents(async (_input, ctx) => {
    for (const currency of ["USD", "USD", "EUR", "USD"]) {
      ctx.usage({ inputTokens: 2, outputTokens: 1, cost: { amount: 1, currency } });
    }
  });
  const totals = filterEvents(events, "usage").map(({ total }) => [total.inputTokens, total.cost?.amount]);
  expect(totals).toEqual([
    [2, 1],
    [4, 2],
    [6, undefined],
    [8, undefined],
  ]);
  expect(filterEvents(events, "usage").at(-1).total.subtotals).toEqual([
    { amount: 3, currency: "USD" },
    { amount: 1, currency: "EUR" },
  ]);
});

test("a call to an agent starts and ends with the id of the child's run", async () => {
  const child = agent({ name: "child", run: async () => "done" });
  const runParent = async (_input, ctx) => (await ctx.callAgent("call", child, "hello")).text;
  const runtime = await openRuntime(agent({ name: "parent", agents: [child], run: runParent }));
  const run = await runtime.thread().send("go");
  await run.settled();
  const [started, ended] = filterEvents(run.getClientEvents(), "agent_call_started", "agent_call_ended");
  expect(started).toMatchObject({ name: "child", isRemote: false, prompt: { parts: [{ text: "hello" }] } });
  expect(ended).toMatchObject({ id: started.id, childId: started.childId, status: "completed" });
  expect((await runtime.run(started.childId)).view().text).toBe("done");
});

function createRandom(seed) {
  let state = seed * 7919 + 1;
  return (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}

/** Builds a node whose actions are the same in each attempt. It fails once at each of its failure points. */
function createRandomNode(name, random) {
  const actions = Array.from({ length: 4 + random(12) }, () => random(12));
  const failedIndexes = new Set();
  return async (_state, ctx) => {
    for (const [index, action] of actions.entries()) {
      const key = `${name}${index}`;
      if (action <= 2) for (const chunk of [`${key}\ud83d`, "\ude00", " "]) ctx.say(chunk);
      else if (action === 3) ctx.think(key);
      else if (action === 4) await sleep(1);
      else if (action === 5)
        await Promise.all([0, 1].map((n) => ctx.step(key + n, () => createSpeaker(key + n)({}, ctx))));
      else if (action === 6) ctx.tool(key, { status: "completed" });
      else if (action === 7) ctx.artifact({ parts: [{ type: "text", text: key }] });
      else if (action === 8) ctx.usage({ inputTokens: index, outputTokens: 1 });
      else if (action === 9) await ctx.ask(key, { prompt: key });
      else if (action === 10) await ctx.sleep(key, 1);
      else if (!failedIndexes.has(index)) {
        failedIndexes.add(index);
        throw new Error("transient");
      }
    }
  };
}

/** Merges adjacent deltas of one message, because only the process that appended text knows its chunks. */
function mergeDeltas(events) {
  const merged = [];
  for (const event of events) {
    const last = merged.at(-1);
    if (event.type === "message_delta" && last?.type === "message_delta" && last.messageId === event.messageId) {
      merged[merged.length - 1] = { ...last, text: last.text + event.text };
    } else merged.push(event);
  }
  return merged;
}

function expectValidMessages(events, sequential) {
  const openIds = new Set();
  const startedIds = new Set();
  for (const { type, messageId, text } of events) {
    if (type === "message_start") {
      expect(startedIds.has(messageId)).toBe(false);
      if (sequential) expect(openIds.size).toBe(0);
      openIds.add(messageId);
      startedIds.add(messageId);
    }
    if (type === "message_delta") expect(openIds.has(messageId) && text.isWellFormed()).toBe(true);
    if (type === "message_replace") expect(startedIds.has(messageId) && text.isWellFormed()).toBe(true);
    if (type === "message_end") expect(openIds.delete(messageId)).toBe(true);
  }
  expect(openIds.size).toBe(0);
}

test.each(Array.from({ length: 24 }, (_, seed) => seed))(
  "client events are the same live, from any cursor, replayed and after a restart (seed %i)",
  async (seed) => {
    const random = createRandom(seed);
    const sequential = seed % 2 === 0;
    const nodes = Object.fromEntries(["a", "b", "c"].map((name) => [name, createRandomNode(name, random)]));
    const testAgent = createParallelAgent(nodes, { retry: { attempts: 20, delayMs: 0 } });
    const store = storeFactories.sqlite();
    const runtime = await openRuntime(testAgent, { store });
    const run = await runtime.thread().send("go");
    const liveEvents = [];
    const positions = [];
    const recordBatch = (batch, { cursor }) => positions.push({ cursor, eventCount: liveEvents.push(...batch) });
    run.watchClientEvents(recordBatch, { from: START_CURSOR, sequential });
    for (let view = await run.settled(); view.status === "paused"; view = await run.settled()) {
      await run.answer(view.questions[0].id, "yes");
    }
    expect(run.status).toBe("completed");
    expectValidMessages(liveEvents, sequential);
    const textDeltas = compactClientEvents(liveEvents).filter(({ kind }) => kind === "text");
    expect([...getDeltaTexts(textDeltas).join("")].sort()).toEqual([...run.view().text].sort());

    await runtime.close({ graceMs: 0 });
    const storedRun = await (await openRuntime(testAgent, { store })).run(run.id);
    for (const handle of [run, storedRun]) {
      expect(mergeDeltas(handle.getClientEvents({ sequential }))).toEqual(mergeDeltas(liveEvents));
      for (const { cursor, eventCount } of positions) {
        const laterEvents = [];
        handle.watchClientEvents((batch) => laterEvents.push(...batch), { from: cursor, sequential }).close();
        expect(mergeDeltas(laterEvents)).toEqual(mergeDeltas(liveEvents.slice(eventCount)));
      }
    }
  },
);
