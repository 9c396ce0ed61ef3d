import { expect, test } from "vitest";
import { END, graph, list, memoryStore, messages, reducer, START, subgraph, value } from "../../src/index.ts";
import { createGate, openRuntime, waitForever } from "../support/runtime.ts";
import { createSingleNodeAgent, createSingleNodeGraph, sendAndSettle, spyOnReads } from "./helpers.ts";

test("a resumed run whose write makes a reducer throw fails, and its thread stays usable", async () => {
  const stock = reducer(1, (remaining, quantity: number) => {
    if (quantity > remaining) throw new Error("sold out");
    return remaining - quantity;
  });
  const buyItem = async (_state, ctx) => {
    if (ctx.input.text === "ask") await ctx.approve("ok", { title: "?" });
    return { stock: ctx.input.text === "browse" ? 0 : 1 };
  };
  const thread = (await openRuntime(createSingleNodeAgent({ stock }, buyItem))).thread();
  const pausedRun = await thread.send("ask");
  await sendAndSettle(thread, "buy");
  await pausedRun.answer(pausedRun.view().questions[0].id, true);
  expect((await pausedRun.settled()).status).toBe("failed");
  expect((await sendAndSettle(thread, "browse")).status).toBe("completed");
  expect(await thread.state()).toEqual({ stock: 0 });
});

test("changing a channel's kind rejects an existing thread's next message with `graph_changed`", async () => {
  const store = memoryStore();
  async function runWithChannel(channel, update) {
    const testAgent = createSingleNodeAgent({ notes: channel }, () => ({ notes: update }));
    const runtime = await openRuntime(testAgent, { store });
    return sendAndSettle(runtime.thread({ id: "t" }), "go");
  }
  await runWithChannel(value(""), "a");
  await expect(runWithChannel(list(), ["b"])).rejects.toMatchObject({ code: "graph_changed" });
});

test("a reply that exceeds maxStateBytes is not added to the state", async () => {
  const replyWithLength = (_state, ctx) => {
    const content = "x".repeat(Number(ctx.input.text));
    ctx.say(content);
    return { messages: [{ role: "assistant", content }] };
  };
  const testAgent = createSingleNodeAgent({ messages: messages() }, replyWithLength);
  const thread = (await openRuntime(testAgent, { limits: { maxStateBytes: 2000 } })).thread();
  expect((await sendAndSettle(thread, "3000")).failure?.code).toBe("limit_exceeded");
  expect((await sendAndSettle(thread, "5")).status).toBe("completed");
});

test.each([
  ["keeps its messages if the middle graph has", { messages: messages() }, ["user", "assistant", "tool"]],
  ["discards its messages if the middle graph lacks", {}, ["user"]],
])("cancelling a doubly nested subgraph %s a messages channel", async (_name, middleChannels, expectedRoles) => {
  const toolStarted = createGate();
  const innerGraph = graph({ messages: messages() })
    .nodes({
      call: () => ({ messages: [{ role: "assistant", content: "", toolCalls: [{ id: "c", name: "rm", input: {} }] }] }),
      tool() {
        toolStarted.release();
        return waitForever();
      },
    })
    .edges({ [START]: "call", call: "tool", tool: END });
  const middleGraph = createSingleNodeGraph(middleChannels, subgraph(innerGraph));
  const thread = (await openRuntime(createSingleNodeAgent({ messages: messages() }, subgraph(middleGraph)))).thread();
  const run = await thread.send("go");
  await toolStarted;
  await run.cancel();
  expect((await thread.state()).messages.map(({ role }) => role)).toEqual(expectedRoles);
});

test("a subgraph times out if one task is running while another waits for an answer", async () => {
  const childGraph = graph({})
    .nodes({
      async ask(_state, ctx) {
        await ctx.ask("q", { prompt: "?" });
      },
      hang: waitForever,
    })
    .edges({ [START]: ["ask", "hang"], ask: END, hang: END });
  const runtime = await openRuntime(createSingleNodeAgent({}, subgraph(childGraph), { timeoutMs: 50 }));
  expect((await sendAndSettle(runtime.thread(), "go")).failure?.code).toBe("timeout");
});

test('a fork does not inherit "always allow"', async () => {
  const requestApproval = async (_state, ctx) => {
    await ctx.approve("ok", { title: "?", remember: "action" });
  };
  const run = await (await openRuntime(createSingleNodeAgent({}, requestApproval))).thread().send("go");
  await run.answer((await run.settled()).questions[0].id, true, { always: true });
  await run.settled();
  const fork = await run.fork(0);
  expect((await fork.settled()).status).toBe("paused");
});

test("a snapshot restores a paused run with its initial state, even if a channel is undefined", async () => {
  const node = async (state, ctx) => {
    if (ctx.input.text === "ask") ctx.say(`${await ctx.ask("q", { prompt: "?" })} ${state.out.length}`);
    return { out: [ctx.input.text] };
  };
  const testAgent = createSingleNodeAgent({ out: list(), unset: value(undefined) }, node);
  const store = memoryStore();
  const firstRuntime = await openRuntime(testAgent, { store });
  for (const text of ["one", "ask", "x".repeat(70_000)]) await sendAndSettle(firstRuntime.thread({ id: "t" }), text);
  await firstRuntime.close();

  const spiedStore = spyOnReads(store);
  const thread = (await openRuntime(testAgent, { store: spiedStore })).thread({ id: "t" });
  const [pausedRun] = await thread.openRuns();
  await pausedRun.answer(pausedRun.view().questions[0].id, "length");
  expect((await pausedRun.settled()).text).toBe("length 1");
  expect((await thread.state()).out).toHaveLength(3);
  expect(spiedStore.startSequences).not.toHaveLength(0);
  expect(spiedStore.startSequences).not.toContain(0);
});
