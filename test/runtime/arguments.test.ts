import { expect, test } from "vitest";
import { openRuntime } from "../support/runtime.ts";
import { createSingleNodeGraph, sendAndSettle } from "./helpers.ts";

const TEXT_PARTS = [{ type: "text", text: "a" }];
const TOKENS = { inputTokens: 1, outputTokens: 1 };

/** Each row is a `ctx` method, its arguments, and text that the error message must contain. */
const INVALID_CALLS = [
  ["say", [null], "ctx.say"],
  ["think", [1], "ctx.think"],
  ["progress", [{}], "ctx.progress"],
  ["artifact", [null], "ctx.artifact"],
  ["artifact", [{ parts: [] }], "parts"],
  ["artifact", [{ parts: [{ type: "file" }] }], "parts.0"],
  ["artifact", [{ parts: TEXT_PARTS, name: 1 }], "name"],
  ["artifact", [{ parts: [{ type: "data", data: Number.NaN }] }], "parts[0].data"],
  ["reply", [undefined], "ctx.reply"],
  ["reply", [[null]], "ctx.reply"],
  ["tool", [1, {}], "ctx.tool"],
  ["tool", ["key", null], "ctx.tool"],
  ["tool", ["key", { status: "done" }], "status"],
  ["tool", ["key", { content: [{ type: "diff" }] }], "content.0"],
  ["tool", ["key", { locations: [{ path: "/a", line: -1 }] }], "locations.0.line"],
  ["plan", [null], "ctx.plan"],
  ["plan", [[{ text: "a", priority: "urgent" }]], "priority"],
  ["usage", [null], "ctx.usage"],
  ["usage", [{ inputTokens: 1 }], "outputTokens"],
  ["usage", [{ ...TOKENS, inputTokens: Infinity }], "inputTokens"],
  ["usage", [{ ...TOKENS, cost: null }], "cost"],
  ["usage", [{ ...TOKENS, cost: { amount: "1", currency: "USD" } }], "cost.amount"],
  ["stopReason", ["tired"], "ctx.stopReason"],
  ["step", [1, () => {}], "key"],
  ["step", ["key", "value"], "ctx.step"],
  ["approve", ["key"], "ctx.approve"],
  ["approve", ["key", { title: "Go?", remember: true }], "remember"],
  ["ask", ["key", "Which?"], "prompt"],
  ["ask", ["key", { prompt: "Which?", schema: { type: "string" } }], "schema"],
  ["ask", ["key", { prompt: "Which?", payload: new Date(0) }], "payload"],
  ["answerTo", [undefined], "ctx.answerTo"],
];

test.each(INVALID_CALLS)("ctx.%s(...%j) is rejected, and nothing is stored", async (method, args, expectedText) => {
  const callMethod = async (_input, ctx) => {
    await ctx[method](...args);
  };
  const expectedError = { code: "invalid_state", message: expect.stringContaining(expectedText) };
  const runtime = await openRuntime(callMethod);
  const view = await sendAndSettle(runtime.thread(), "go");
  expect(view).toMatchObject({ failure: expectedError, text: "", artifacts: [], tools: [], usage: [], exchanges: [] });
  await expect(createSingleNodeGraph({}, callMethod).invoke({})).rejects.toMatchObject(expectedError);
});

test("an argument error does not quote the value", async () => {
  const runtime = await openRuntime((_input, ctx) => ctx.usage({ ...TOKENS, contextSize: "private" }));
  const { failure } = await sendAndSettle(runtime.thread(), "go");
  expect(failure.message).toBe("Invalid argument of ctx.usage: contextSize: expected a number.");
});

test.each([
  { limit: 1.5 },
  { limit: -1 },
  { limit: Number.NaN },
  { limit: Infinity },
  { limit: "5" },
  { page: "not a token" },
  { page: 7 },
  { principal: 7 },
  { origin: null },
  { threadId: {} },
  { since: 1.5 },
  { status: "done" },
])("the list option %o is rejected with `invalid_input`", async (options) => {
  const runtime = await openRuntime(() => {});
  const expectedError = { code: "invalid_input", message: expect.stringContaining(Object.keys(options)[0]) };
  await expect(runtime.runs(options)).rejects.toMatchObject(expectedError);
  await expect(runtime.threads(options)).rejects.toMatchObject(expectedError);
});

test.each([
  ["maxOutputBytes", (ctx, text) => ctx.say(text)],
  ["maxOutputBytes", (ctx, text) => ctx.artifact({ parts: [{ type: "text", text }] })],
  ["maxStateBytes", (ctx, text) => ctx.step("key", () => text)],
  ["maxRunBytes", (ctx, text) => ctx.step("key", () => ({ [text]: 1 }))],
])("%s counts UTF-8 bytes", async (limitName, useText) => {
  const run = async ({ text }, ctx) => {
    await useText(ctx, text.repeat(1000));
  };
  const runtime = await openRuntime(run, { limits: { [limitName]: 2000 } });
  expect((await sendAndSettle(runtime.thread(), "a")).status).toBe("completed");
  expect((await sendAndSettle(runtime.thread(), "語")).failure?.message).toContain(limitName);
});
