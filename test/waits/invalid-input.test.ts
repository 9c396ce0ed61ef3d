import { expect, test } from "vitest";
import { agent, memoryStore } from "../../src/index.ts";
import { openRuntime } from "../support/runtime.ts";
import { createEnvironment, DAY_MS, HOUR_MS, START_TIME, startWaitingRun } from "./environment.ts";

/** Returns the failure of a run that calls `operation`, and asserts that the run left no wait open. */
async function getFailure(operation, limits = {}) {
  const runtime = await openRuntime((_input, ctx) => operation(ctx), { limits });
  const { failure } = await (await runtime.thread().send("go")).settled();
  expect((await runtime.approvals()).items).toEqual([]);
  return `${failure?.code}: ${failure?.message}`;
}

test.each([
  [1500, 1500],
  [0.5, 1],
  ["250ms", 250],
  ["1.5h", 1.5 * HOUR_MS],
  ["1h30m", 1.5 * HOUR_MS],
  ["2 weeks 1 day", 15 * DAY_MS],
  ["5 mins", 300_000],
  [Temporal.Duration.from({ months: 1 }), 31 * DAY_MS],
  [new Date(START_TIME + 7), 7],
  [Temporal.Instant.fromEpochMilliseconds(START_TIME + 7), 7],
  [Temporal.ZonedDateTime.from("2030-01-01T02:00[Europe/Oslo]"), HOUR_MS],
  [{ epochMilliseconds: START_TIME + 6.5 }, 7],
])("ctx.sleep(%s) is due after %d ms", async (until, expectedMs) => {
  const environment = createEnvironment(memoryStore(), (_input, ctx) => ctx.sleep("timer", until));
  const run = await startWaitingRun(await environment.open());
  expect(await environment.listWorkItems(run)).toMatchObject([{ dueAt: START_TIME + expectedMs }]);
});

test.each([0, "0s", new Date(0)])("ctx.sleep(%s) is due at once", async (until) => {
  const environment = createEnvironment(memoryStore(), (_input, ctx) => ctx.sleep("timer", until));
  await environment.expectCompleted(await (await environment.open()).thread().send("go"), "");
});

test.each([
  ...[-1, Number.NaN, Infinity, "", "5", "-1s", "3 months", "1M", "1y", "soon", "1h,", "1 constructor", "9999w"].map(
    (duration) => [duration, `"${duration}"`],
  ),
  [undefined, "undefined"],
  [null, "null"],
  [{ days: 3 }, "an Object"],
  [new Date(Number.NaN), "Invalid Date"],
  [new Date(8e15), "100 years"],
  [START_TIME, "timestamp"],
  [Temporal.Duration.from({ hours: -1 }), "-PT1H"],
  [Temporal.Duration.from({ years: 1_000_000 }), "P1000000Y"],
  [Temporal.PlainDate.from("2030-01-01"), "PlainDate"],
])("ctx.sleep rejects %s", async (until, expected) => {
  const failure = await getFailure((ctx) => ctx.sleep("timer", until));
  expect(failure).toMatch(/^invalid_input: .*ctx\.sleep\("timer"\)/);
  expect(failure).toContain(expected);
});

const sleepTwice = (ctx) => Promise.all([ctx.sleep("a", "1d"), ctx.waitForEvent("b", { name: "b" })]);
const scheduleTwice = (ctx) =>
  Promise.all([..."ab"].map((key) => ctx.scheduleMessage(key, { after: 9e9, message: "" })));

test.each([
  [(ctx) => ctx.waitForEvent("k", { name: "e", timeout: "soon" }), '"soon" for `timeout` of ctx.waitForEvent'],
  [(ctx) => ctx.waitForEvent("k", "paid"), "`name` of ctx.waitForEvent"],
  [(ctx) => ctx.waitForEvent("k", { name: "" }), "An event's name"],
  [(ctx) => ctx.waitForEvent("k", { name: "e", schema: { type: "object" } }), "Standard Schema"],
  [(ctx) => ctx.approve("k", { title: "", timeout: -1 }), '"-1" for `timeout` of ctx.approve'],
  [(ctx) => ctx.approve("k", { title: "", role: ["manager"] }), "`role` of ctx.approve"],
  [(ctx) => ctx.approve("k", { title: "", role: null }), "`role` of ctx.approve"],
  [(ctx) => ctx.ask("k", { prompt: "", role: "" }), "A role"],
  [(ctx) => ctx.scheduleMessage("k"), "`after` of ctx.scheduleMessage"],
  [(ctx) => ctx.scheduleMessage("k", { after: "1d" }), "as the message"],
  [(ctx) => ctx.scheduleMessage("k", { after: "1d", message: { parts: [7] } }), "parts"],
  [(ctx) => ctx.cancelScheduledMessage({ id: "" }), "ctx.cancelScheduledMessage"],
  [(ctx) => ctx.memory.get(7), "memory key"],
  [(ctx) => ctx.memory.delete(""), "memory key"],
  [(ctx) => ctx.memory.set("x".repeat(1025), 1), "1025 characters"],
  [(ctx) => ctx.memory.set("a\0", 1), "NUL"],
  [(ctx) => ctx.memory.set("k", undefined), "ctx.memory.set"],
  [(ctx) => ctx.memory.set("k", { when: new Map() }), "when"],
  [(ctx) => ctx.memory.list(null), "memory.list"],
  [(ctx) => ctx.memory.list(7), "memory.list"],
  [(ctx) => ctx.memory.list({ limit: 0 }), "limit of memory.list"],
  [(ctx) => ctx.memory.set("k", "x".repeat(100)), '"k".*maxMemoryBytes', { maxMemoryBytes: 100 }],
  [sleepTwice, "limit of 1 \\(maxWaits", { maxWaits: 1 }],
  [scheduleTwice, "limit of 1 \\(maxScheduledMessages", { maxScheduledMessages: 1 }],
  [(ctx) => Promise.all([ctx.sleep("k", 1), ctx.sleep("k", 1)]), 'duplicate_key: The key "k"'],
])("%s fails with an error that names the cause", async (operation, pattern, limits = {}) => {
  expect(await getFailure(operation, limits)).toMatch(new RegExp(pattern));
});

test.each([
  [(runtime) => runtime.sendEvent(""), "An event's name"],
  [(runtime) => runtime.sendEvent("paid", { amount: 1n }), 'event "paid".*amount'],
  [(runtime) => runtime.sendEvent("paid", 1, { idempotencyKey: 7 }), "idempotency key"],
  [(runtime) => runtime.approvals({ limit: -1 }), "limit"],
  [(runtime) => runtime.approvals({ page: "7" }), "page token"],
  [(runtime) => runtime.approvals({ roles: "manager" }), "`roles`"],
  [(runtime) => runtime.answerApproval("unknown", true), "no open approval"],
  [(runtime, id) => runtime.answerApproval(id, { ok: 1 }), "true or false"],
  [(runtime, id) => runtime.answerApproval(id, true, { roles: "not-a-manager" }), "`roles`"],
  [(runtime, id) => runtime.answerApproval(id, true, { principal: "" }), "principal"],
])("%s is rejected, and leaves the approval open", async (call, pattern) => {
  const runtime = await openRuntime((_input, ctx) => ctx.approve("go", { title: "Go?", role: "manager" }));
  await startWaitingRun(runtime);
  const { items } = await runtime.approvals();
  await expect(call(runtime, items[0].id)).rejects.toThrow(new RegExp(pattern));
  expect((await runtime.approvals()).items).toEqual(items);
});

test.each([
  ...["", "daily", "* * * *", "60 * * * *", "0 9 * * FUN", "*/0 * * * *", "2030-01-01T09:00"].map((cron) => [
    { cron },
    `("${cron}")`,
  ]),
  [{ cron: "0 0 30 2 *" }, "never occurs"],
  [{ cron: 9 }, "expected { cron, message }"],
  [{ timeZone: "Europe/Olso" }, "Europe/Olso"],
  [{ timeZone: null }, "timeZone"],
  [{ timezone: "UTC" }, 'unknown key "timezone"'],
  [{ message: undefined }, "message"],
  [{ message: { parts: "report" } }, "message"],
  [{ principal: "" }, "principal"],
  [{ name: "x".repeat(201) }, "name"],
  [{ cron: "@daily" }, "repeats"],
])("Runtime.open rejects the schedule %j", async (fields, expected) => {
  const valid = { cron: "@daily", message: "report" };
  const schedules = [valid, { ...valid, cron: "0 9 * * *", ...fields }];
  const error = await openRuntime(agent({ name: "test", schedules, run() {} })).catch((error) => error);
  expect(error).toMatchObject({ code: "invalid_input", message: expect.stringMatching(/^Invalid schedules\[1\]/) });
  expect(error.message).toContain(expected);
});
