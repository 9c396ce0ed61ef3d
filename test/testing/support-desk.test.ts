import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createTestRuntime } from "graphport/testing";
import { expect, onTestFinished, test } from "vitest";
import supportDesk from "../../examples/support-desk.ts";
import { REPOSITORY_ROOT, runTsc, writeTypeScriptProject } from "../support/tsc.ts";

const MANAGER = { principal: "maria", roles: ["manager"] };

async function listReplies(thread) {
  return (await Array.fromAsync(thread.history())).map((run) => run.view().text);
}

test("a refund is approved, paid and followed up, with a crash at each wait", async () => {
  await using runtime = await createTestRuntime(supportDesk);
  const thread = runtime.thread({ principal: "ada" });
  const run = await thread.send("Refund $120 for order 1042");
  await runtime.advanceTime("1d");
  await runtime.restart();

  const [approval] = (await runtime.approvals(MANAGER)).items;
  expect(approval).toMatchObject({ title: "Refund $120 for order 1042?", principal: "ada" });
  expect(run.view()).toMatchObject({ status: "suspended", questions: [] });
  await runtime.answerApproval(approval.id, true, MANAGER);
  await runtime.restart();

  await runtime.sendEvent("refund-1042", { status: "paid" });
  expect(run.view()).toMatchObject({ status: "completed", text: "Hello. We refunded $120 for order 1042." });
  await runtime.restart();

  await runtime.advanceTime("2d 23h");
  expect(await listReplies(thread)).toHaveLength(1);
  await runtime.advanceTime("1h");
  expect((await listReplies(thread)).slice(1)).toEqual(["Is everything resolved with your refund request?"]);
});

test("an approval expires after two days, and a late answer is rejected", async () => {
  await using runtime = await createTestRuntime(supportDesk);
  const run = await runtime.thread().send("Refund $120 for order 1042");
  const [approval] = (await runtime.approvals()).items;
  await runtime.advanceTime("2d");
  await expect(runtime.answerApproval(approval.id, true)).rejects.toMatchObject({ code: "not_found" });
  expect(run.view().text).toBe("Hello. The request expired.");
});

test("a manager can decline", async () => {
  await using runtime = await createTestRuntime(supportDesk);
  const run = await runtime.thread().send("Refund $120 for order 1042");
  await runtime.answerApproval((await runtime.approvals()).items[0].id, false, MANAGER);
  expect(run.view().text).toBe("Hello. A manager declined the refund.");
});

test("billing asks the customer for a missing order number, and reports a webhook that never comes", async () => {
  await using runtime = await createTestRuntime(supportDesk);
  const run = await runtime.thread().send("I want a refund");
  const [question] = (await run.settled()).questions;
  await run.answer(question.id, "7");
  await runtime.advanceTime("7d");
  expect(run.view().text).toMatch(/refund re_7_\w+ is not confirmed/);
});

test("the desk remembers each customer across threads", async () => {
  await using runtime = await createTestRuntime(supportDesk);
  const greet = async (principal) => (await (await runtime.thread({ principal }).send("Hi")).settled()).text;
  expect(await greet("ada")).toMatch(/^Hello/);
  await runtime.restart();
  expect(await greet("ada")).toMatch(/^Welcome back/);
  expect(await greet("bob")).toMatch(/^Hello/);
});

test("the example compiles", () => {
  const projectDirectory = writeTypeScriptProject({
    "support-desk.ts": readFileSync(join(REPOSITORY_ROOT, "examples/support-desk.ts"), "utf8"),
  });
  onTestFinished(() => rmSync(projectDirectory, { recursive: true }));
  expect(runTsc(projectDirectory).diagnostics).toEqual([]);
});
