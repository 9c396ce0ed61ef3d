import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { list } from "../../src/index.ts";
import { tool } from "../../src/tools/tool.ts";
import { toolNode } from "../../src/tools/tool-node.ts";
import { openRuntime } from "../support/runtime.ts";
import { answerAndSettle, createGraphAgent, createSingleNodeGraph, sendAndSettle, startPausedRun } from "./helpers.ts";

/** Each runner executes a graph and returns its final state, or rejects with the run's failure. */
const GRAPH_RUNNERS = {
  invoke: (testGraph) => testGraph.invoke({}),
  async "a runtime"(testGraph) {
    const thread = (await openRuntime(createGraphAgent(testGraph))).thread();
    const { failure } = await sendAndSettle(thread, "go");
    if (failure) throw failure;
    return thread.state();
  },
};

/** Builds a graph that executes one reply with two calls of a tool, with the ids 1 and 2 as inputs. */
function createTwoCallGraph(run) {
  const toolCalls = [1, 2].map((id) => ({ id: `call${id}`, name: "act", input: { id } }));
  const executeTools = toolNode({ act: tool({ description: "", input: z.object({ id: z.number() }), run }) });
  return createSingleNodeGraph({ out: list() }, async (_state, ctx) => {
    const result = await executeTools({ messages: [{ role: "assistant", content: "", toolCalls }] }, ctx);
    return { out: result.messages.map(({ content }) => content) };
  });
}

describe.each(Object.entries(GRAPH_RUNNERS))("under %s", (_name, runGraph) => {
  const runNode = (getResults, nodeOptions) =>
    runGraph(
      createSingleNodeGraph({ out: list() }, async (_state, ctx) => ({ out: await getResults(ctx) }), nodeOptions),
    ).then(({ out }) => out);

  test("two calls of a tool each run its step, with different idempotency keys", async () => {
    const { out } = await runGraph(createTwoCallGraph(({ id }, ctx) => ctx.step("pay", (key) => `${id} ${key}`)));
    expect(out.map((text) => text[0])).toEqual(["1", "2"]);
    expect(out[0].slice(2)).not.toBe(out[1].slice(2));
  });

  test("a key can be used at each level of nesting", async () => {
    const results = await runNode((ctx) =>
      Promise.all([
        ctx.step("a", () => ctx.step("a", () => ctx.step("b", () => 1))),
        ctx.step("b", () => ctx.step("a", () => 2)),
      ]),
    );
    expect(results).toEqual([1, 2]);
  });

  test("using a key twice in one step fails with `duplicate_key`", async () => {
    const repeatKey = (ctx) => ctx.step("outer", () => Promise.all([1, 2].map((id) => ctx.step("inner", () => id))));
    await expect(runNode(repeatKey)).rejects.toMatchObject({ code: "duplicate_key" });
  });

  test("a key that contains the separator does not collide with a nested key", async () => {
    const keys = ["ls > out", "ls >> out", "ls >", "> out"];
    const results = await runNode(async (ctx) => [
      await ctx.step("ls", () => ctx.step("out", () => "nested")),
      ...(await Promise.all(keys.map((key) => ctx.step(key, () => key)))),
    ]);
    expect(results).toEqual(["nested", ...keys]);
  });

  test("a retry runs a failed step whose key contains the separator", async () => {
    const effect = vi.fn().mockRejectedValueOnce(new Error("down")).mockResolvedValue("written");
    const runCommands = async (ctx) => [await ctx.step("ls", () => "listed"), await ctx.step("ls > out", effect)];
    expect(await runNode(runCommands, { retry: { attempts: 2, delayMs: 1 } })).toEqual(["listed", "written"]);
  });

  test("a retry skips the nested steps that completed", async () => {
    const charge = vi.fn(() => "charged");
    const notify = vi.fn().mockRejectedValueOnce(new Error("down")).mockResolvedValue("notified");
    const runOrder = (ctx) =>
      ctx.step("order", async () => [await ctx.step("charge", charge), await ctx.step("notify", notify)]);
    expect(await runNode(runOrder, { retry: { attempts: 2, delayMs: 1 } })).toEqual(["charged", "notified"]);
    expect(charge).toHaveBeenCalledTimes(1);
  });
});

test("each call of a tool has its own step, tool card, question and answer across restarts", async () => {
  const pay = vi.fn((id) => `paid ${id}`);
  const testGraph = createTwoCallGraph(async ({ id }, ctx) => {
    ctx.tool("transfer", { title: `Transfer ${id}` });
    const receipt = await ctx.step("pay", () => pay(id));
    await ctx.step("confirm", () => ctx.ask("note", { prompt: `Note ${id}?` }));
    ctx.tool("transfer", { output: id });
    return `${receipt} ${ctx.answerTo("note")?.parts[0].data}`;
  });
  const { restart, getThread } = await startPausedRun(createGraphAgent(testGraph));
  await answerAndSettle(await restart(), "first");
  const { tools } = await answerAndSettle(await restart(), "second");
  expect((await getThread().state()).out).toEqual(["paid 1 first", "paid 2 second"]);
  expect(tools.filter(({ title }) => title.startsWith("Transfer"))).toMatchObject([
    { title: "Transfer 1", output: 1, status: "completed" },
    { title: "Transfer 2", output: 2, status: "completed" },
  ]);
  expect(pay).toHaveBeenCalledTimes(2);
});

test("a node reaches the answer and the tool card of a key in a completed step, also after a restart", async () => {
  const { run, restart } = await startPausedRun(async (_input, ctx) => {
    await ctx.step("outer", () => ctx.approve("a > b", { title: "Pay?" }));
    await ctx.ask("last", { prompt: "Last?" });
    ctx.tool("a > b", { output: ctx.answerTo("a > b").parts[0].data });
    ctx.tool("c > d", {});
    return String(ctx.answerTo("b"));
  });
  await answerAndSettle(run, "yes");
  expect(await answerAndSettle(await restart(), "ok")).toMatchObject({
    text: "undefined",
    tools: [{ title: "Pay?", output: "yes" }, { title: "c > d" }],
  });
});

test("parallel steps each find the answer of their own nested question", async () => {
  const askTwice = (ctx, id) =>
    ctx.step(id, async () => {
      await ctx.step("inner", () => ctx.ask("note", { prompt: id }));
      await ctx.ask("last", { prompt: id });
      return ctx.answerTo("note")?.parts[0].data;
    });
  const { run } = await startPausedRun(async (_input, ctx) =>
    String(await Promise.all(["a", "b"].map((id) => askTwice(ctx, id)))),
  );
  for (const answer of ["for a", "for b", "ok", "ok"]) await answerAndSettle(run, answer);
  expect(run.view().text).toBe("for a,for b");
});

test("a step updates a tool card that its node created", async () => {
  const runtime = await openRuntime(async (_input, ctx) => {
    ctx.tool("build", { title: "Build" });
    await ctx.step("outer", () => ctx.step("inner", () => ctx.tool("build", { status: "failed" })));
  });
  expect((await sendAndSettle(runtime.thread(), "go")).tools).toMatchObject([{ title: "Build", status: "failed" }]);
});
