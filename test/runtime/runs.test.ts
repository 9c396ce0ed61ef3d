import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { GraphportError, messages, reducer } from "../../src/index.ts";
import { createGate, createRecordingLogger, openRuntime, storeFactories } from "../support/runtime.ts";
import { createSingleNodeAgent, sendAndSettle } from "./helpers.ts";

/** Replies with the run's ordinal number in its thread. The message "ask" first pauses for an approval. */
const counterAgent = createSingleNodeAgent(
  { runCount: reducer(0, (sum, increment: number) => sum + increment) },
  async (state, ctx) => {
    if (ctx.input.text === "ask") await ctx.approve("go", { title: "Go?" });
    ctx.say(String(state.runCount + 1));
    return { runCount: 1 };
  },
);

const createChatAgent = (node) => createSingleNodeAgent({ messages: messages() }, node);

const listReplies = (thread) => Array.fromAsync(thread.history(), (run) => run.view().text);

describe.each(Object.entries(storeFactories))("with the %s store", (_name, createStore) => {
  test("each text chunk is a separate event, and the view concatenates them", async () => {
    const runtime = await openRuntime((_input, ctx) => ["a", "b", "c"].forEach(ctx.say), { store: createStore() });
    const run = await runtime.thread().send("hi");
    const events = await Array.fromAsync(run);
    expect(events.flatMap((event) => (event.type === "text" ? event.text : []))).toEqual(["a", "b", "c"]);
    expect(run.view()).toMatchObject({ status: "completed", text: "abc" });
    expect((await runtime.run(run.id))?.view()).toEqual(run.view());
  });

  test("state and history persist across a restart", async () => {
    const store = createStore();
    const firstRuntime = await openRuntime(counterAgent, { store });
    const thread = firstRuntime.thread();
    await sendAndSettle(thread, "one");
    await firstRuntime.close();
    const reloadedThread = (await openRuntime(counterAgent, { store })).thread({ id: thread.id });
    expect((await sendAndSettle(reloadedThread, "two")).text).toBe("2");
    expect(await reloadedThread.state()).toEqual({ runCount: 2 });
    expect(await listReplies(reloadedThread)).toEqual(["1", "2"]);
  });

  test("runs of one thread execute sequentially, and a paused run does not block later ones", async () => {
    const thread = (await openRuntime(counterAgent, { store: createStore() })).thread();
    const pausedRun = await thread.send("ask");
    const laterRuns = await Promise.all([thread.send("a"), thread.send("b"), thread.send("c")]);
    const views = await Promise.all(laterRuns.map((run) => run.settled()));
    expect(views.map((view) => view.text)).toEqual(["1", "2", "3"]);
    await pausedRun.answer(pausedRun.view().questions[0].id, true);
    expect((await pausedRun.settled()).text).toBe("1");
    expect(await thread.state()).toEqual({ runCount: 4 });
  });

  test("another principal's run and thread ids are treated as unknown", async () => {
    const runtime = await openRuntime(counterAgent, { store: createStore() });
    const run = await runtime.thread({ principal: "ann" }).send("hi");
    expect(await runtime.run(run.id, "bob")).toBeUndefined();
    expect(await runtime.thread({ id: run.threadId, principal: "bob" }).details()).toBeUndefined();
    expect((await runtime.runs({ principal: "bob" })).total).toBe(0);
    expect((await runtime.runs({ principal: "ann" })).total).toBe(1);
  });

  test("an idempotency key returns the same run for concurrent sends and after a restart", async () => {
    const store = createStore();
    const firstRuntime = await openRuntime(counterAgent, { store });
    const sendWithKey = (runtime) => runtime.thread().send("hi", { idempotencyKey: "k" });
    const [run, concurrentRun] = await Promise.all([sendWithKey(firstRuntime), sendWithKey(firstRuntime)]);
    await firstRuntime.close();
    const secondRuntime = await openRuntime(counterAgent, { store });
    expect(concurrentRun.id).toBe(run.id);
    expect((await sendWithKey(secondRuntime)).id).toBe(run.id);
    expect((await secondRuntime.runs()).total).toBe(1);
  });

  test("cancel succeeds once, ends a node that ignores its signal, and discards later output", async () => {
    const cancelled = createGate();
    const runtime = await openRuntime(
      async (_input, ctx) => {
        ctx.say("early");
        await cancelled;
        ctx.say("late");
      },
      { store: createStore() },
    );
    const run = await runtime.thread().send("hi");
    expect(await Promise.all([run.cancel(), run.cancel()])).toEqual([true, false]);
    cancelled.release();
    await sleep(5);
    expect((await runtime.run(run.id))?.view()).toMatchObject({ status: "cancelled", text: "early" });
  });

  test("deleting a thread removes its runs, and its id can be reused", async () => {
    const runtime = await openRuntime(counterAgent, { store: createStore() });
    const thread = runtime.thread({ id: "same" });
    await sendAndSettle(thread, "one");
    const pausedRun = await thread.send("ask");
    await pausedRun.settled();
    expect(await thread.delete()).toBe(true);
    expect(await thread.delete()).toBe(false);
    expect(pausedRun.status).toBe("cancelled");
    expect(await runtime.run(pausedRun.id)).toBeUndefined();
    expect((await sendAndSettle(thread, "again")).text).toBe("1");
  });
});

test("an answered run is scheduled before queued runs that were accepted after it", async () => {
  const workFinished = createGate();
  const completionOrder: string[] = [];
  const runtime = await openRuntime(async ({ text }, ctx) => {
    await (text === "paused" ? ctx.approve("go", { title: "Go?" }) : workFinished);
    completionOrder.push(text);
  });
  const thread = runtime.thread();
  const pausedRun = await thread.send("paused");
  const [question] = (await pausedRun.settled()).questions;
  await thread.send("working");
  const queuedRun = await thread.send("queued");
  await pausedRun.answer(question.id, true);
  workFinished.release();
  await queuedRun.settled();
  expect(completionOrder).toEqual(["working", "paused", "queued"]);
});

test("an exception's message is only logged, and the caller receives the log line's errorId", async () => {
  const logger = createRecordingLogger();
  const runtime = await openRuntime(() => Promise.reject(new Error("secret")), { logger });
  const { status, failure } = await sendAndSettle(runtime.thread(), "hi");
  expect(status).toBe("failed");
  expect(failure?.message).not.toContain("secret");
  expect(failure?.message).toContain(logger.lines[0].fields.errorId);
  expect(logger.lines[0].fields.err).toHaveProperty("message", "secret");
});

test("an agent can reject a message", async () => {
  const runtime = await openRuntime(() => Promise.reject(new GraphportError("rejected", "Unsupported request.")));
  const view = await sendAndSettle(runtime.thread(), "hi");
  expect(view).toMatchObject({ status: "rejected", failure: { message: "Unsupported request." } });
});

test("text that is both streamed and returned appears once in the reply", async () => {
  const runtime = await openRuntime(
    createChatAgent((_state, ctx) => {
      ctx.say("Good ");
      ctx.say("day");
      return { messages: [{ role: "assistant", content: "Good day" }] };
    }),
  );
  expect((await sendAndSettle(runtime.thread(), "hi")).text).toBe("Good day");
});

test("cancel fails open tool calls and keeps the emitted text in the messages channel", async () => {
  const runtime = await openRuntime(
    createChatAgent(async (_state, ctx) => {
      ctx.say("Let me see");
      ctx.tool("search", { title: "Search" });
      await sleep(60_000, undefined, { signal: ctx.signal });
    }),
  );
  const thread = runtime.thread();
  const run = await thread.send("hi");
  await vi.waitFor(() => expect(run.view().tools).toHaveLength(1));
  await run.cancel();
  expect(run.view()).toMatchObject({ status: "cancelled", tools: [{ title: "Search", status: "failed" }] });
  expect((await thread.state()).messages).toMatchObject([
    { content: "hi" },
    { role: "assistant", content: "Let me see" },
  ]);
});

test("history stays in order when the system clock moves backward", async () => {
  const thread = (await openRuntime(counterAgent)).thread();
  await sendAndSettle(thread, "one");
  const clockSpy = vi.spyOn(Date, "now").mockReturnValue(1000);
  await sendAndSettle(thread, "two");
  clockSpy.mockRestore();
  expect(await listReplies(thread)).toEqual(["1", "2"]);
});

test("only one handle at a time can attach a thread", async () => {
  const runtime = await openRuntime(counterAgent);
  const firstHandle = runtime.thread();
  await firstHandle.attach({ cwd: "/project" });
  const secondHandle = runtime.thread({ id: firstHandle.id });
  await expect(secondHandle.attach()).rejects.toMatchObject({ code: "busy" });
  await expect(secondHandle.delete()).rejects.toMatchObject({ code: "busy" });
  await firstHandle.detach();
  expect((await secondHandle.attach()).settings).toEqual({ cwd: "/project" });
  await expect(runtime.thread({ id: "unknown" }).attach()).rejects.toMatchObject({ code: "not_found" });
});
