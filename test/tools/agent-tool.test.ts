import { expect, test } from "vitest";
import { agent, agentTool, GraphportError } from "../../src/index.ts";
import { toolLoop } from "../../src/model/index.ts";
import { providers } from "../model/fixtures.ts";
import { createCrashableStore } from "../support/fault-injection.ts";
import { startModelServer } from "../support/model-server.ts";
import { openRuntime, storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createToolCallAgent, finishRun } from "./fixtures.ts";

async function callAsTool(run, options?, answer?) {
  const child = agent({ name: "child", run });
  const runtime = await openRuntime({ ...createToolCallAgent({ child: agentTool(child, options) }), agents: [child] });
  return finishRun(await runtime.thread().send(JSON.stringify([["child", { message: "go" }]])), answer);
}

test("two calls in one reply each get their child's approval, with a crash before each answer", async () => {
  const lookups = [];
  const billing = agent({
    name: "billing",
    description: "Refunds orders.",
    async run({ text }, ctx) {
      await ctx.step("lookup", () => lookups.push(text));
      return `${text}: ${await ctx.approve("refund", { title: `Refund ${text}?` })}`;
    },
  });
  const calls = ["A", "B"].map((message) => ({ name: "billing", input: { message } }));
  const server = await startModelServer({ calls }, { text: "Done." });
  const graph = toolLoop({ model: providers["OpenAI-compatible"](server.url), tools: { billing: agentTool(billing) } });
  const store = storeFactories.sqlite();
  let crashableStore = createCrashableStore(store);
  const open = () =>
    openRuntime(agent({ name: "desk", agents: [billing], graph }), { store: crashableStore, limits: { maxRuns: 1 } });
  let run = await (await open()).thread().send("Refund both");
  await waitUntil(() => run.status === "paused" && run.view().questions.length === 2);

  for (const [prompt, isApproved] of Object.entries({ "Refund B?": true, "Refund A?": false })) {
    await waitUntil(() => run.status === "paused");
    await crashableStore.kill();
    crashableStore = createCrashableStore(store);
    run = await (await open()).run(run.id);
    await run.answer(run.view().questions.find((question) => question.prompt === prompt).id, isApproved);
  }
  expect((await finishRun(run)).map(({ content }) => content)).toEqual(["A: false", "B: true"]);
  expect(run.view()).toMatchObject({ status: "completed", text: "Done." });
  expect(lookups.toSorted()).toEqual(["A", "B"]);
  expect(server.requests).toHaveLength(2);
  expect(JSON.stringify(server.requests[0])).toContain("Refunds orders.");
});

test("the model gets the reply's text and data as the result, and its files as attachments", async () => {
  const file = { type: "file", base64: "AAAA", mediaType: "image/png" };
  const results = await callAsTool((_input, ctx) => {
    ctx.artifact({ parts: [{ type: "text", text: "Report" }, { type: "data", data: { total: 3 } }, file] });
    return "Here it is.";
  });
  expect(results).toMatchObject([{ content: 'Here it is.\n\nReport\n\n{"total":3}', parts: [file] }]);
});

test("a child's failure is a failed result, and a refused approval starts no child", async () => {
  const fail = () => Promise.reject(new GraphportError("rejected", "No such order."));
  expect(await callAsTool(fail)).toMatchObject([{ failed: true, content: expect.stringContaining("No such order.") }]);
  expect(await callAsTool(fail, { approval: true }, false)).toMatchObject([
    { content: expect.stringContaining("refused") },
  ]);
});

test("a target that is not an agent is rejected", () => {
  expect(() => agentTool("billing")).toThrow("agentTool takes the result of agent() or remoteAgent(), not a string.");
});
