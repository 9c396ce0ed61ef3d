import { expect, test } from "vitest";
import { z } from "zod";
import { agent } from "../../src/index.ts";
import { generateObject, generateText, toolLoop } from "../../src/model/index.ts";
import { createScriptedModel, createTestRuntime } from "../../src/testing/index.ts";
import { tool } from "../../src/tools/index.ts";
import { createRecordingLogger } from "../support/runtime.ts";

async function runAgent(definition) {
  await using runtime = createTestRuntime(agent({ name: "test", ...definition }), { logger: createRecordingLogger() });
  const run = await runtime.thread().send("Hello");
  await runtime.advanceTime("1m");
  return { ...run.view(), errors: runtime.errors };
}

const runGenerateText = (model) => runAgent({ run: (_input, ctx) => generateText(ctx, "a", { model, prompt: "Hi" }) });

test("a tool loop gets tool calls, and a function reply sees their results", async () => {
  const double = tool({ description: "Doubles.", input: z.object({ n: z.number() }), run: ({ n }) => n * 2 });
  const toolCalls = [1, 2].map((n) => ({ name: "double", input: { n } }));
  const model = createScriptedModel([
    { reasoning: "Hmm.", toolCalls, usage: { inputTokens: 3, outputTokens: 4 } },
    async ({ text }) => `Results: ${text}`,
  ]);
  expect(await runAgent({ graph: toolLoop({ model, tools: { double } }) })).toMatchObject({
    text: "Results: 2\n4",
    usage: [{ inputTokens: 3, outputTokens: 4 }],
  });
  expect(model.requests).toMatchObject([
    { text: "Hello", tools: [{ name: "double" }] },
    { prompt: [{ role: "user" }, { role: "assistant" }, { role: "tool" }] },
  ]);
});

test("generateObject gets an object, after one that does not match", async () => {
  const model = createScriptedModel([{ object: { n: "one" } }, { object: { n: 1 } }]);
  const schema = z.object({ n: z.number() });
  const run = async (_input, ctx) => String((await generateObject(ctx, "a", { model, schema, prompt: "Count" })).n);
  expect((await runAgent({ run })).text).toBe("1");
});

test("a finish reason becomes the run's stop reason", async () => {
  const view = await runGenerateText(createScriptedModel([{ text: "Once", finishReason: "length" }]));
  expect(view).toMatchObject({ text: "Once", stopReason: "max_tokens" });
});

test("an HTTP error is retried without a delay, and any other error fails the run", async () => {
  const overloaded = Object.assign(new Error("Overloaded"), { statusCode: 529 });
  const view = await runGenerateText(createScriptedModel([overloaded, overloaded, "Hi"]));
  expect(view).toMatchObject({ text: "Hi", progress: expect.stringContaining("Retrying in 0 s") });
  const failed = await runGenerateText(createScriptedModel([new Error("Broken")]));
  expect(failed).toMatchObject({ status: "failed", errors: [{ message: "Broken" }] });
});

test("a stream that fails after its text is retracted and retried", async () => {
  const model = createScriptedModel([{ text: "Partial", error: new Error("Reset") }, "Complete"]);
  expect(await runAgent({ graph: toolLoop({ model }) })).toMatchObject({ status: "completed", text: "Complete" });
});

test("a call past the last reply fails the run with the count and the request", async () => {
  expect((await runGenerateText(createScriptedModel([]))).failure.message).toBe(
    'The scripted model has no reply for request 1: createScriptedModel was given 0. The request\'s last message is "Hi".',
  );
});

test("doGenerate returns the same content without a stream", async () => {
  const model = createScriptedModel([{ text: "Hi", toolCalls: [{ name: "a", id: "1" }] }]);
  expect(await model.doGenerate({ prompt: [] })).toMatchObject({
    content: [
      { type: "text", text: "Hi" },
      { type: "tool-call", toolCallId: "1", toolName: "a", input: "{}" },
    ],
    finishReason: { unified: "tool-calls" },
  });
});

test.each([
  ["Hi", "takes an array"],
  [["Hi", undefined], "replies[1]"],
  [[{ topic: "billing" }], 'unknown key "topic"'],
  [[{ text: 1 }], "must be strings"],
  [[{ toolCalls: [{ name: "a", args: {} }] }], "{ name, input?, id? }"],
])("the replies %j are rejected", (replies, message) => {
  expect(() => createScriptedModel(replies)).toThrow(message);
});
