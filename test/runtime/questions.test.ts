import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { END, graph, list, memoryStore, START, subgraph } from "../../src/index.ts";
import { createCrashableStore, interceptAppends } from "../support/fault-injection.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { createGraphAgent, createSingleNodeAgent, createSingleNodeGraph, sendAndSettle } from "./helpers.ts";

const createTextResponse = (text) => ({ message: { id: "m", parts: [{ type: "text", text }] } }) as const;

const askAndStoreAnswer = async (_state, ctx) => ({ out: [await ctx.ask("q", { prompt: "?" })] });

describe.each([
  { mode: "in one process", hasSlowWrites: false, hasRestarts: false },
  { mode: "with slow writes", hasSlowWrites: true, hasRestarts: false },
  { mode: "with a restart at each pause", hasSlowWrites: false, hasRestarts: true },
])("$mode", ({ hasSlowWrites, hasRestarts }) => {
  /**
   * Starts a run and returns `waitUntilSettled`, which waits for the run to pause or end, restarts the runtime if
   * `hasRestarts`, and returns handles from the current runtime.
   */
  async function startRun(testAgent) {
    const store = memoryStore();
    const slowStore = interceptAppends(store, (commits, connection) => sleep(5).then(() => connection.append(commits)));
    let crashableStore = createCrashableStore(hasSlowWrites ? slowStore : store);
    let runtime = await openRuntime(testAgent, { store: crashableStore });
    let run = await runtime.thread().send("go");
    return async function waitUntilSettled() {
      const view = await run.settled();
      if (hasRestarts) {
        await crashableStore.kill();
        crashableStore = createCrashableStore(store);
        runtime = await openRuntime(testAgent, { store: crashableStore });
        run = (await runtime.run(run.id)) as typeof run;
      }
      return { run, view, thread: runtime.thread({ id: run.threadId }), questionId: view.questions[0]?.id };
    };
  }

  test("ctx.answerTo returns the full message that answered a question", async () => {
    const waitUntilSettled = await startRun(async (_input, ctx) => {
      await ctx.ask("receipt", { prompt: "Your receipt?" });
      await ctx.approve("file", { title: "File it?" });
      return JSON.stringify([ctx.answerTo("receipt"), ctx.answerTo("file")]);
    });
    const parts = [
      { type: "text", text: "here" },
      { type: "file", base64: "aGk=" },
    ] as const;
    const firstPause = await waitUntilSettled();
    await firstPause.run.respond(firstPause.questionId, { message: { id: "m", parts, metadata: { by: "Ada" } } });
    const secondPause = await waitUntilSettled();
    await secondPause.run.answer(secondPause.questionId, true);
    expect(JSON.parse((await waitUntilSettled()).view.text)).toEqual([
      { id: "m", text: "here", parts, metadata: { by: "Ada" }, principal: "local", at: expect.any(Number) },
      {
        id: "",
        text: "",
        parts: [{ type: "data", data: true }],
        metadata: {},
        principal: "local",
        at: expect.any(Number),
      },
    ]);
  });

  test.each([true, false])("an approval answered %s repeats no step and no text", async (isApproved) => {
    const effect = vi.fn(() => "draft");
    const waitUntilSettled = await startRun(async (_input, ctx) => {
      ctx.say(await ctx.step("draft", effect));
      ctx.say((await ctx.approve("post", { title: "Post?" })) ? " posted" : " kept");
    });
    const { run, view, questionId } = await waitUntilSettled();
    expect(view).toMatchObject({
      status: "paused",
      text: "draft",
      tools: [{ id: questionId, title: "Post?", status: "pending" }],
    });
    await run.answer(questionId, isApproved);
    expect((await waitUntilSettled()).view).toMatchObject({
      text: isApproved ? "draft posted" : "draft kept",
      tools: [{ id: questionId, status: isApproved ? "completed" : "failed" }],
    });
    expect(effect).toHaveBeenCalledTimes(1);
  });

  test("answering one parallel task's question leaves the other task's question open", async () => {
    const fanOutGraph = graph({ out: list() })
      .nodes({ ask: async (_state, ctx, name: string) => ({ out: [await ctx.ask("q", { prompt: name })] }) })
      .edges({ [START]: (_state, send) => [send("ask", "a"), send("ask", "b")], ask: END });
    const waitUntilSettled = await startRun(createGraphAgent(fanOutGraph));
    const firstPause = await waitUntilSettled();
    expect(firstPause.view.questions.map(({ prompt }) => prompt)).toEqual(["a", "b"]);
    await firstPause.run.answer(firstPause.view.questions[1].id, "B");
    const secondPause = await waitUntilSettled();
    expect(secondPause.view.questions).toEqual([firstPause.view.questions[0]]);
    await secondPause.run.answer(secondPause.questionId, "A");
    expect(await (await waitUntilSettled()).thread.state()).toEqual({ out: ["A", "B"] });
  });

  test.each([null, false, 0, "", [1, [2]], { resume: { __proto__: null, a: "\0" } }])(
    "the answer %j is delivered unchanged",
    async (answer) => {
      const waitUntilSettled = await startRun(createSingleNodeAgent({ out: list() }, askAndStoreAnswer));
      const { run, questionId } = await waitUntilSettled();
      await run.answer(questionId, answer);
      expect(await (await waitUntilSettled()).thread.state()).toEqual({ out: [answer] });
    },
  );

  test("an invalid answer reopens the question with a hint", async () => {
    const waitUntilSettled = await startRun(async (_input, ctx) => {
      const { age } = await ctx.ask("age", { prompt: "Age?", schema: z.object({ age: z.number() }) });
      return `${age} ${await ctx.approve("ok", { title: "Right?" })}`;
    });
    let pause = await waitUntilSettled();
    expect(pause.view.questions[0].schema).toMatchObject({ properties: { age: { type: "number" } } });
    for (const [response, expectedHint] of [
      [{ value: { age: "old" } }, expect.stringMatching(/age/)],
      [createTextResponse('{"age": 7}'), undefined],
      [createTextResponse("yes and no"), expect.stringMatching(/yes or no/)],
    ] as const) {
      await pause.run.respond(pause.questionId, response);
      pause = await waitUntilSettled();
      expect(pause.view.questions[0].hint).toEqual(expectedHint);
    }
    await pause.run.respond(pause.questionId, createTextResponse(" Yes\r\n"));
    expect((await waitUntilSettled()).view.text).toBe("7 true");
  });

  test("a question in a doubly nested subgraph pauses the run, and its task receives the answer", async () => {
    const innerGraph = createSingleNodeGraph({ out: list() }, (state, ctx) => {
      ctx.say("nested ");
      return askAndStoreAnswer(state, ctx);
    });
    const middleGraph = createSingleNodeGraph({ out: list() }, subgraph(innerGraph));
    const waitUntilSettled = await startRun(createSingleNodeAgent({ out: list() }, subgraph(middleGraph)));
    const { run, questionId } = await waitUntilSettled();
    await run.answer(questionId, "answer");
    const { view, thread } = await waitUntilSettled();
    expect(view.text).toBe("nested ");
    expect(await thread.state()).toEqual({ out: ["answer"] });
  });

  test("a pause uses no retry attempt, does not count toward timeoutMs, and cannot be caught", async () => {
    const onRejected = vi.fn();
    const node = async (_state, ctx) => ({ out: [await ctx.approve("go", { title: "Go?" }).catch(onRejected)] });
    const waitUntilSettled = await startRun(
      createSingleNodeAgent({ out: list() }, node, { retry: { attempts: 1 }, timeoutMs: 300 }),
    );
    const { run, questionId } = await waitUntilSettled();
    await sleep(400);
    await run.answer(questionId, true);
    expect(await (await waitUntilSettled()).thread.state()).toEqual({ out: [true] });
    expect(onRejected).not.toHaveBeenCalled();
  });

  test("a step that needs approval and a concurrent step each run once", async () => {
    const runCommand = vi.fn(() => sleep(20));
    const writeFile = vi.fn();
    const waitUntilSettled = await startRun(async (_input, ctx) => {
      const approvedWrite = ctx.approve("ok", { title: "Write?" }).then(() => ctx.step("write", writeFile));
      await Promise.all([approvedWrite, ctx.step("command", runCommand).then(() => ctx.say("ran"))]);
    });
    const { run, questionId } = await waitUntilSettled();
    await run.answer(questionId, true);
    expect((await waitUntilSettled()).view).toMatchObject({ status: "completed", text: "ran" });
    expect(runCommand).toHaveBeenCalledTimes(1);
    expect(writeFile).toHaveBeenCalledTimes(1);
  });

  test("a cancelled run's question can no longer be answered", async () => {
    const waitUntilSettled = await startRun((_input, ctx) => ctx.ask("q", { prompt: "?" }));
    const { run, questionId } = await waitUntilSettled();
    await run.cancel();
    expect(run.view()).toMatchObject({ status: "cancelled", questions: [] });
    await expect(run.answer(questionId, "late")).rejects.toMatchObject({ code: "finished" });
  });

  test("an answer repeated with the same idempotency key does not answer the next question", async () => {
    const waitUntilSettled = await startRun(
      async (_input, ctx) => `${await ctx.ask("a", { prompt: "?" })}${await ctx.ask("b", { prompt: "?" })}`,
    );
    const firstPause = await waitUntilSettled();
    await firstPause.run.answer(firstPause.questionId, "A", { idempotencyKey: "k" });
    const secondPause = await waitUntilSettled();
    await secondPause.run.answer(secondPause.questionId, "A", { idempotencyKey: "k" });
    expect((await waitUntilSettled()).view.questions).toMatchObject([{ key: "b" }]);
  });

  test('"always allow" applies to later approvals with the same `remember` key in the thread', async () => {
    const waitUntilSettled = await startRun(async ({ text }, ctx) =>
      String(await ctx.approve("use", { title: "Use?", remember: text })),
    );
    const { run, questionId } = await waitUntilSettled();
    await run.answer(questionId, true, { always: true });
    const { thread } = await waitUntilSettled();
    expect((await sendAndSettle(thread, "go")).text).toBe("true");
    expect((await sendAndSettle(thread, "other")).status).toBe("paused");
  });

  test("a fork from before an answered question asks it again, and leaves the original thread unchanged", async () => {
    const before = vi.fn(() => ({ out: ["before"] }));
    const twoNodeGraph = graph({ out: list() })
      .nodes({ before, ask: askAndStoreAnswer })
      .edges({ [START]: "before", before: "ask", ask: END });
    const waitUntilSettled = await startRun(createGraphAgent(twoNodeGraph));
    const pause = await waitUntilSettled();
    await pause.run.answer(pause.questionId, "one");
    const { run, thread } = await waitUntilSettled();
    expect(await run.state(0)).toEqual({ out: [] });
    expect(await run.state(1)).toEqual({ out: ["before"] });
    const fork = await run.fork(1);
    await fork.answer((await fork.settled()).questions[0].id, "two");
    await fork.settled();
    expect(await fork.state()).toEqual({ out: ["before", "two"] });
    expect(await thread.state()).toEqual({ out: ["before", "one"] });
    expect(before).toHaveBeenCalledTimes(1);
    await expect(run.fork(9)).rejects.toMatchObject({ code: "not_found" });
  });
});

test("using a key twice in one node fails the run with `duplicate_key`", async () => {
  const runtime = await openRuntime(async (_input, ctx) => {
    await ctx.step("same", () => 1);
    await ctx.approve("same", { title: "?" });
  });
  expect((await sendAndSettle(runtime.thread(), "go")).failure?.code).toBe("duplicate_key");
});

test("a node that returns without awaiting its question closes the question and completes", async () => {
  const deadline = createGate<string>();
  const runtime = await openRuntime((_input, ctx) => Promise.race([ctx.ask("q", { prompt: "?" }), deadline]));
  const run = await runtime.thread().send("go");
  await run.settled();
  deadline.release("timed out");
  await vi.waitFor(() => expect(run.view()).toMatchObject({ status: "completed", text: "timed out", questions: [] }));
});

test("a question inside a step pauses the run", async () => {
  const runtime = await openRuntime((_input, ctx) => ctx.step("outer", () => ctx.ask("q", { prompt: "?" })));
  const run = await runtime.thread().send("go");
  await run.answer((await run.settled()).questions[0].id, "inside");
  expect((await run.settled()).text).toBe("inside");
});

test("a paused run resumes in a changed graph only if its node still exists", async () => {
  const store = memoryStore();
  const echoAnswer = async (_state, ctx) => ctx.say(await ctx.ask("q", { prompt: "?" }));
  const firstRuntime = await openRuntime(createSingleNodeAgent({ out: list() }, echoAnswer), { store });
  const runs = await Array.fromAsync(["a", "b", "c"], (text) => firstRuntime.thread().send(text));
  const [{ questions }] = await Promise.all(runs.map((run) => run.settled()));
  await firstRuntime.close();
  async function resumeRun({ id }, changedGraph) {
    const runtime = await openRuntime(createGraphAgent(changedGraph), { store });
    const run = await runtime.run(id);
    await run.answer(questions[0].id, "hi");
    return run.settled().finally(() => runtime.close());
  }

  const graphWithAddedNode = graph({})
    .nodes({ node: echoAnswer, added: (_state, ctx) => ctx.say("!") })
    .edges({ [START]: "node", node: "added", added: END });
  expect((await resumeRun(runs[0], graphWithAddedNode)).text).toBe("hi!");

  const graphWithRenamedNode = graph({})
    .nodes({ renamed: echoAnswer })
    .edges({ [START]: "renamed", renamed: END });
  expect((await resumeRun(runs[1], graphWithRenamedNode)).failure).toMatchObject({
    code: "graph_changed",
    message: expect.stringContaining('"node"'),
  });

  const graphWithoutQuestion = createSingleNodeGraph({ out: list() }, (_state, ctx) => ctx.say("no question"));
  expect((await resumeRun(runs[2], graphWithoutQuestion)).text).toBe("no question");
});
