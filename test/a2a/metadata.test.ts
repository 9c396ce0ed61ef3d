import { describe, expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { buildUserMessage, reduceToTask } from "../support/a2a-wire.ts";
import { startA2AServer } from "./fixture.ts";

const buildCost = (amount, currency = "USD") => ({ amount, currency });
const PLAN = [{ text: "Look it up", status: "running" }];
const TOTAL_USAGE = { inputTokens: 30, outputTokens: 3, cost: buildCost(0.75) };

function emitActivity(_input, ctx) {
  ctx.progress("Searching");
  ctx.think("Let me ");
  ctx.plan(PLAN);
  ctx.think("see.");
  ctx.usage({ inputTokens: 10, outputTokens: 1, contextSize: 100, cost: buildCost(0.25) });
  ctx.tool("look", { title: "Search", kind: "search", input: { query: "private" } });
  ctx.tool("look", { content: [{ type: "text", text: "private" }] });
  ctx.tool("look", { status: "completed", output: "private" });
  ctx.say("Found.");
  ctx.usage({ inputTokens: 20, outputTokens: 2, cost: buildCost(0.5) });
}

describe.each(Object.keys(a2aClientFactories))("with the %s client", (name) => {
  test("a stream sends activity as status metadata, without repeating text or status messages", async () => {
    const client = await a2aClientFactories[name]((await startA2AServer(emitActivity)).url);
    const events = await Array.fromAsync(client.stream("go"));
    const toolCall = { id: expect.any(String), title: "Search", kind: "search" };
    expect(events.flatMap(({ state, metadata }) => (metadata ? [[state, metadata]] : []))).toEqual([
      ["working", { "graphport/thought": "Let me " }],
      ["working", { "graphport/plan": PLAN }],
      ["working", { "graphport/thought": "see." }],
      ["working", { "graphport/usage": { inputTokens: 10, outputTokens: 1, cost: buildCost(0.25) } }],
      ["working", { "graphport/tool": { ...toolCall, status: "running" } }],
      ["working", { "graphport/tool": { ...toolCall, status: "completed" } }],
      ["working", { "graphport/usage": TOTAL_USAGE }],
      ["completed", { "graphport/plan": PLAN, "graphport/usage": TOTAL_USAGE }],
    ]);
    expect(events.map(({ statusText, text }) => statusText + text).join("")).toBe("SearchingFound.");
  });

  test("a blocking send returns the plan and total usage in metadata, and no activity in the history", async () => {
    const client = await a2aClientFactories[name]((await startA2AServer(emitActivity)).url);
    const task = await client.send("go");
    expect([task.text, task.history]).toEqual(["Found.", ["go"]]);
    expect(task.metadata).toEqual({ "graphport/plan": PLAN, "graphport/usage": TOTAL_USAGE });
  });
});

test("a stream with activity updates reduces to the stored task, and resumes from each event id", async () => {
  const { rpc } = await startA2AServer(emitActivity);
  const events = await Array.fromAsync(rpc.stream("SendStreamingMessage", { message: buildUserMessage("go") }));
  const { id } = events[0].task;
  expect(reduceToTask(events)).toEqual(await rpc.get(id));
  for (const [index, { eventId }] of events.entries()) {
    const resumedEvents = rpc.stream("SubscribeToTask", { id }, { headers: { "last-event-id": eventId } });
    expect(await Array.fromAsync(resumedEvents)).toEqual(events.slice(index + 1));
  }
});

test("a tool call that needs approval is sent as a question, then as tool metadata with the same id", async () => {
  const { rpc } = await startA2AServer();
  const collectStream = (text, fields?) =>
    Array.fromAsync(rpc.stream("SendStreamingMessage", { message: buildUserMessage(text, fields) }));
  const getToolCalls = (events) =>
    events.flatMap(({ statusUpdate }) => statusUpdate?.metadata?.["graphport/tool"] ?? []);
  const questionEvents = await collectStream("approve");
  const { taskId, status } = questionEvents.at(-1).statusUpdate;
  const toolCall = { id: status.message.parts[1].data.id, title: "Deploy 1?" };
  expect([getToolCalls(questionEvents), getToolCalls(await collectStream("yes", { taskId }))]).toEqual([
    [],
    [
      { ...toolCall, status: "running" },
      { ...toolCall, status: "completed" },
    ],
  ]);
});

test.each([[undefined], [buildCost(1, "EUR")]])(
  "total usage omits the cost if one model call's cost is %j",
  async (mismatchedCost) => {
    const { rpc } = await startA2AServer((_input, ctx) => {
      for (const cost of [buildCost(1), mismatchedCost, buildCost(1)])
        ctx.usage({ inputTokens: 1, outputTokens: 1, cost });
      ctx.reply("Hello");
    });
    const { message } = await rpc.getResult("SendMessage", { message: buildUserMessage("go") });
    expect(message.metadata).toEqual({ "graphport/usage": { inputTokens: 3, outputTokens: 3 } });
  },
);

test("a thought larger than the official client's event size limit is split across events", async () => {
  const largeText = "é".repeat(2_500_000);
  const client = await a2aClientFactories["1.0 JSON-RPC"](
    (await startA2AServer((_input, ctx) => ctx.think(largeText))).url,
  );
  const events = await Array.fromAsync(client.stream("go"));
  expect(events.map(({ metadata }) => metadata?.["graphport/thought"] ?? "").join("") === largeText).toBe(true);
});
