import { describe, expect, test } from "vitest";
import { agent, END, GraphportError, graph, messages, START } from "../../src/index.ts";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { buildUserMessage, getTaskState, getTaskText, joinPartsText, reduceToTask } from "../support/a2a-wire.ts";
import { createGate, storeFactories } from "../support/runtime.ts";
import commandAgent from "./command-agent.ts";
import { buildStreamedText, NON_BLOCKING, readUntil, startA2AServer } from "./fixture.ts";

const sendStream = (rpc, text, fields?) =>
  rpc.stream("SendStreamingMessage", { message: buildUserMessage(text, fields) });
const resumeStream = (rpc, id, eventId) =>
  rpc.stream("SubscribeToTask", { id }, { headers: { "last-event-id": eventId } });
const joinArtifactText = (events) =>
  events.map((event) => joinPartsText(event.artifactUpdate?.artifact.parts)).join("");
const buildDataArtifact = (name) => ({ name, parts: [{ type: "data", data: { name } }] }) as const;
const createSingleNodeAgent = (node, options = {}) =>
  agent({
    name: "test",
    graph: graph({ messages: messages() })
      .nodes({ node }, { node: options })
      .edges({ [START]: "node", node: END }),
  });

test("a subscription's snapshot and updates reduce to the final task, regardless of when it starts", async () => {
  const gates = Array.from({ length: 12 }, () => createGate());
  const { rpc } = await startA2AServer(async (_input, ctx) => {
    for (const [index, gate] of gates.entries()) {
      if (index % 4 === 0) ctx.artifact(buildDataArtifact(`result ${index}`));
      else ctx.say(`${index} `);
      ctx.progress(`step ${index}`);
      await gate;
    }
  });
  const { id } = await rpc.send("go", {}, NON_BLOCKING);
  const subscriptions = [];
  for (const gate of gates) {
    const events = rpc.stream("SubscribeToTask", { id });
    subscriptions.push([(await events.next()).value, Array.fromAsync(events)]);
    gate.release();
  }
  for (const [snapshot, laterEvents] of subscriptions)
    expect(reduceToTask([snapshot, ...(await laterEvents)])).toEqual(await rpc.get(id));
});

test("a subscription that races with completion receives the whole task or error -32004", async () => {
  const { rpc } = await startA2AServer();
  for (let count = 1; count <= 20; count++) {
    const { id } = await rpc.send(`stream ${1 + (count % 4)} 1`, {}, NON_BLOCKING);
    const response = await rpc.post("SubscribeToTask", { id });
    const body = await response.text();
    if (body.startsWith("{")) expect(JSON.parse(body).error.code).toBe(-32004);
    else {
      const events = [...body.matchAll(/^data: (.*)/gm)].map(([, json]) => JSON.parse(json).result);
      expect(reduceToTask(events)).toEqual(await rpc.get(id));
    }
  }
});

test("text that is both streamed and returned appears once", async () => {
  const { rpc } = await startA2AServer(
    createSingleNodeAgent((_state, ctx) => {
      ctx.say("Good ");
      ctx.say("day");
      return { messages: [{ role: "assistant", content: "Good day" }] };
    }),
  );
  const events = await Array.fromAsync(sendStream(rpc, "hi"));
  const task = await rpc.send("hi");
  expect([joinArtifactText(events), getTaskText(task), getTaskText(await rpc.get(task.id))]).toEqual([
    "Good day",
    "Good day",
    "Good day",
  ]);
});

test("progress is the status message only in the WORKING state", async () => {
  const { rpc } = await startA2AServer((_input, ctx) => ctx.progress("Searching"));
  const statuses = (await Array.fromAsync(sendStream(rpc, "hi"))).flatMap(({ statusUpdate }) => statusUpdate ?? []);
  expect(statuses.map((update) => [getTaskState(update), joinPartsText(update.status.message?.parts)])).toEqual([
    ["working", ""],
    ["working", "Searching"],
    ["completed", ""],
  ]);
});

test("progress from before a question is not resent after the answer", async () => {
  const { rpc } = await startA2AServer(async (_input, ctx) => {
    ctx.progress("Searching");
    await ctx.ask("city", { prompt: "Which city?" });
  });
  const events = await Array.fromAsync(sendStream(rpc, "Oslo", { taskId: (await rpc.send("go")).id }));
  expect(events.flatMap(({ statusUpdate }) => statusUpdate?.status.message ?? [])).toEqual([]);
});

test("a direct reply is the stream's only event if it is ready immediately, otherwise the final status message", async () => {
  const replyGate = createGate();
  const { rpc } = await startA2AServer(async ({ text }, ctx) => {
    if (text === "slow") await replyGate;
    ctx.reply("Hello");
  });
  expect(await Array.fromAsync(sendStream(rpc, "quick"))).toMatchObject([{ message: { parts: [{ text: "Hello" }] } }]);
  const events = sendStream(rpc, "slow");
  await readUntil(events, ({ task }) => task);
  replyGate.release();
  expect((await Array.fromAsync(events)).at(-1).statusUpdate.status.message.parts).toEqual([{ text: "Hello" }]);
});

test("a retry replaces the failed attempt's text, and empties an artifact that it does not emit again", async () => {
  let attemptCount = 0;
  const node = (_state, ctx) => {
    attemptCount++;
    ctx.say(`try ${attemptCount}`);
    if (attemptCount > 1) return;
    ctx.artifact(buildDataArtifact("draft"));
    throw new GraphportError("unavailable", "Temporary failure.");
  };
  const { rpc } = await startA2AServer(createSingleNodeAgent(node, { retry: { attempts: 2, delayMs: 1 } }));
  const task = reduceToTask(await Array.fromAsync(sendStream(rpc, "hi")));
  expect(task.artifacts.map(({ parts }) => parts)).toEqual([[{ text: "try 2" }], [{ text: "" }]]);
  expect((await rpc.get(task.id)).artifacts).toEqual([task.artifacts[0]]);
});

test("an artifact that a retry emits again keeps its index in the task", async () => {
  let attemptCount = 0;
  const testGraph = graph({})
    .nodes(
      {
        async flaky(_state, ctx) {
          ctx.artifact(buildDataArtifact("first"));
          ctx.say("second");
          attemptCount++;
          if (attemptCount === 1) throw new GraphportError("unavailable", "Temporary failure.");
        },
        reliable: (_state, ctx) => ctx.artifact(buildDataArtifact("third")),
      },
      { flaky: { retry: { attempts: 2, delayMs: 1 } } },
    )
    .edges({ [START]: ["flaky", "reliable"], flaky: END, reliable: END });
  const { rpc } = await startA2AServer(agent({ name: "test", graph: testGraph }));
  const task = reduceToTask(await Array.fromAsync(sendStream(rpc, "hi")));
  expect(task.artifacts.map(({ name }) => name)).toEqual(["first", undefined, "third"]);
  expect(await rpc.get(task.id)).toEqual(task);
});

test("a retry that retracts no reply text does not resend the reply", async () => {
  let attemptCount = 0;
  const testGraph = graph({})
    .nodes(
      {
        greet: (_state, ctx) => ctx.say("Hello. "),
        answer(_state, ctx) {
          ctx.think("Hm.");
          attemptCount++;
          if (attemptCount === 1) throw new GraphportError("unavailable", "Temporary failure.");
          ctx.say("Done.");
        },
      },
      { answer: { retry: { attempts: 2, delayMs: 1 } } },
    )
    .edges({ [START]: "greet", greet: "answer", answer: END });
  const { rpc } = await startA2AServer(agent({ name: "test", graph: testGraph }));
  expect(joinArtifactText(await Array.fromAsync(sendStream(rpc, "hi")))).toBe("Hello. Done.");
});

describe("Last-Event-ID", () => {
  test("resumes from each event id with exactly the later events, even after the task has ended", async () => {
    const { rpc } = await startA2AServer(async (_input, ctx) => {
      ctx.say("one ");
      await ctx.step("pause", () => {});
      ctx.artifact(buildDataArtifact("result"));
      ctx.progress("Nearly");
      ctx.say("two");
    });
    const events = await Array.fromAsync(sendStream(rpc, "go"));
    expect(new Set(events.map(({ eventId }) => eventId)).size).toBe(8);
    for (const [index, { eventId }] of events.entries()) {
      expect(await Array.fromAsync(resumeStream(rpc, events[0].task.id, eventId))).toEqual(events.slice(index + 1));
    }
  });

  test("resumes on another runtime at an offset inside text that was stored merged", async () => {
    const store = storeFactories.sqlite();
    const firstServer = await startA2AServer(commandAgent, { store });
    const events = await Array.fromAsync(sendStream(firstServer.rpc, "stream 100"));
    await firstServer.runtime.close();
    const laterEvents = await Array.fromAsync(
      resumeStream((await startA2AServer(commandAgent, { store })).rpc, events[0].task.id, events[40].eventId),
    );
    expect(reduceToTask([...events.slice(0, 41), ...laterEvents])).toEqual(reduceToTask(events));
  });

  test("returns a snapshot for an event id of another task", async () => {
    const { rpc } = await startA2AServer();
    const otherTaskEvents = await Array.fromAsync(sendStream(rpc, "stream 5"));
    const task = await rpc.send("stream 5");
    expect(await Array.fromAsync(resumeStream(rpc, task.id, otherTaskEvents[3].eventId))).toMatchObject([{ task }]);
  });

  test.each(["99.1.0", "nonsense", "-closed"])("returns a snapshot for the invalid id %s", async (eventId) => {
    const { rpc } = await startA2AServer();
    const task = await rpc.send("hello");
    expect(await Array.fromAsync(resumeStream(rpc, task.id, eventId))).toMatchObject([{ task }]);
  });
});

test("a stalled client does not block the task, and later receives all 50,000 chunks", async () => {
  const { rpc } = await startA2AServer();
  const events = sendStream(rpc, "stream 50000");
  const { id } = (await events.next()).value.task;
  await expect.poll(async () => getTaskState(await rpc.get(id)), { timeout: 20_000 }).toBe("completed");
  const laterEvents = await Array.fromAsync(events);
  expect(laterEvents.filter(({ artifactUpdate }) => artifactUpdate).length).toBe(50_001);
  expect(joinArtifactText(laterEvents)).toBe(buildStreamedText(50_000));
});

test("100 subscribers receive the same events in the same order", async () => {
  const { rpc } = await startA2AServer();
  const { id } = await rpc.send("approve");
  const subscriptions = Array.from({ length: 100 }, () => rpc.stream("SubscribeToTask", { id }));
  await Promise.all(subscriptions.map((events) => events.next()));
  await rpc.send("yes", { taskId: id });
  const [firstEvents, ...otherEventLists] = await Promise.all(subscriptions.map((events) => Array.fromAsync(events)));
  expect(joinArtifactText(firstEvents)).toBe("approved ");
  for (const events of otherEventLists) expect(events).toEqual(firstEvents);
});

test("a prompt, a chunk and a snapshot over the official client's event size limit are split into valid events", async () => {
  const largeText = `a${"😀".repeat(2_500_000)}`;
  const { url } = await startA2AServer(async ({ text }, ctx) => {
    ctx.say(text);
    await ctx.approve("more", { title: "More?" });
  });
  const client = await a2aClientFactories["1.0 JSON-RPC"](url);
  const events = await Array.fromAsync(client.stream(largeText));
  const snapshotEvents = await readUntil(
    client.subscribe(events[0].id),
    ({ text }) => text !== "" && text.length < 500_000,
  );
  for (const texts of [events, snapshotEvents].map((list) => list.map(({ text }) => text))) {
    expect(texts.join("") === largeText).toBe(true);
    expect(texts.every((text) => text.isWellFormed())).toBe(true);
  }
});

describe.each(["1.0 JSON-RPC", "1.0 REST", "0.3"])("with the %s client", (name) => {
  test.each(["server", "runtime"])("closing the %s ends an open stream with an error", async (component) => {
    const fixture = await startA2AServer();
    const events = (await a2aClientFactories[name](fixture.url)).stream("hang");
    await readUntil(events, ({ text }) => text === "started");
    const closing = fixture[component].close({ graceMs: 0 });
    await expect(Array.fromAsync(events)).rejects.toThrow("shutting down");
    await closing;
  });
});

test("a stream's headers disable proxy caching and buffering", async () => {
  const { headers } = await (await startA2AServer()).rpc.post("SendStreamingMessage", {
    message: buildUserMessage("hi"),
  });
  expect(Object.fromEntries(headers)).toMatchObject({
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
  });
});

test("the text of parallel nodes is not interleaved in a stream, a resumed stream, a snapshot or the task", async () => {
  const gate = createGate();
  const createSpeaker = (name) => async (_state, ctx) => {
    ctx.say(`${name}1 \ud83d`);
    await gate;
    ctx.tool("lookup", { status: "completed" });
    ctx.say(`\ude00 ${name}2 `);
  };
  const parallelGraph = graph({})
    .nodes({ a: createSpeaker("A"), b: createSpeaker("B") })
    .edges({ [START]: ["a", "b"], a: END, b: END });
  const { rpc } = await startA2AServer(agent({ name: "test", graph: parallelGraph }));
  const stream = sendStream(rpc, "go");
  const events = await readUntil(stream, ({ artifactUpdate }) => artifactUpdate);
  const { id } = events[0].task;
  const subscription = rpc.stream("SubscribeToTask", { id });
  const { value: snapshot } = await subscription.next();
  expect(getTaskText(snapshot.task)).toBe("A1 ");
  gate.release();
  events.push(...(await Array.fromAsync(stream)));

  const expectedText = "A1 😀 A2 B1 😀 B2 ";
  expect(joinArtifactText(events)).toBe(expectedText);
  expect(events.filter((event) => !joinArtifactText([event]).isWellFormed())).toEqual([]);
  expect(getTaskText(reduceToTask([snapshot, ...(await Array.fromAsync(subscription))]))).toBe(expectedText);
  expect(getTaskText((await rpc.call("GetTask", { id })).result)).toBe(expectedText);
  for (const [index, { eventId }] of events.entries()) {
    if (!eventId) continue;
    const laterEvents = await Array.fromAsync(resumeStream(rpc, id, eventId));
    expect(joinArtifactText([...events.slice(0, index + 1), ...laterEvents])).toBe(expectedText);
  }
});
