// Run by fake-timers.test.ts, under node:test.
import assert from "node:assert/strict";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { agent, memoryStore, Runtime, sqliteStore } from "graphport";
import { generateText } from "graphport/model";
import { createScriptedModel, createTestRuntime } from "graphport/testing";

function createSleeper() {
  const model = createScriptedModel(["Good night."]);
  return agent({
    name: "test",
    async run(_input, ctx) {
      await generateText(ctx, "greet", { model, prompt: "Hi" });
      await ctx.sleep("nap", "3d");
    },
  });
}

test("a Runtime replies and closes on both stores", async (context) => {
  context.mock.timers.enable();
  using directory = mkdtempDisposableSync(join(tmpdir(), "graphport-test-"));
  for (const store of [memoryStore(), sqliteStore(join(directory.path, "state.db"))]) {
    const echo = agent({ name: "echo", run: ({ text }, ctx) => ctx.step("echo", () => text) });
    await using runtime = await Runtime.open(echo, { store });
    assert.equal((await (await runtime.thread().send("hello")).settled()).text, "hello");
    await runtime.thread().send("in progress at close");
  }
});

test("a test runtime restarts and advances", async (context) => {
  context.mock.timers.enable();
  await using runtime = await createTestRuntime(createSleeper());
  const run = await runtime.thread().send("go");
  await runtime.restart();
  await runtime.advanceTime("3d");
  assert.partialDeepStrictEqual(run.view(), { status: "completed", text: "Good night." });
});

test("an unclosed test runtime with a timer and a hung step does not keep the process alive", async () => {
  const subject = agent({
    name: "test",
    async run(_input, ctx) {
      await Promise.all([ctx.sleep("nap", "3d"), ctx.step("hang", () => new Promise(() => {}))]);
    },
  });
  const runtime = await createTestRuntime(subject);
  const run = await runtime.thread().send("go");
  // The third crash puts the run in the quarantine, which has a timer of its own.
  for (let crashCount = 0; crashCount < 3; crashCount++) await runtime.restart();
  while (run.status !== "working") await sleep(10);
  assert.equal(run.events().filter((event) => event.type === "queued" && event.crashed).length, 3);
});
