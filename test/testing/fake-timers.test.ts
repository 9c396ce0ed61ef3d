import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { isMainThread } from "node:worker_threads";
import * as builtPackage from "graphport";
import * as builtTesting from "graphport/testing";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import * as sourcePackage from "../../src/index.ts";
import * as sourceTesting from "../../src/testing/index.ts";
import { createTempDirectory } from "../support/runtime.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";

const DAY_MS = 86_400_000;
const ALL_TIMERS = [
  ...["setTimeout", "clearTimeout", "setInterval", "clearInterval", "setImmediate", "clearImmediate"],
  ...["Date", "performance", "hrtime", "queueMicrotask"],
  // vitest can fake `nextTick` only in a worker thread.
  ...(isMainThread ? [] : ["nextTick"]),
];

describe.each([
  ["source", "the default timers", { ...sourcePackage, ...sourceTesting }, undefined],
  ["source", "all timers", { ...sourcePackage, ...sourceTesting }, { toFake: ALL_TIMERS }],
  ["built", "the default timers", { ...builtPackage, ...builtTesting }, undefined],
  ["built", "all timers", { ...builtPackage, ...builtTesting }, { toFake: ALL_TIMERS }],
])("the %s package, when vitest fakes %s", (_build, _timers, graphport, timerOptions) => {
  const { agent, createTestRuntime, memoryStore, Runtime, sqliteStore } = graphport;
  const subject = agent({
    name: "test",
    async run({ text }, ctx) {
      ctx.say(await ctx.step("echo", () => text));
      if (text === "sleep") await ctx.sleep("nap", "3d");
    },
  });
  const stores = [
    ["memory", () => memoryStore()],
    ["sqlite", () => sqliteStore(join(createTempDirectory(), "state.db"))],
  ];
  beforeEach(() => void vi.useFakeTimers(timerOptions));
  afterEach(() => void vi.useRealTimers());

  test.each(stores)("a test runtime restarts and advances on the %s store", async (_name, createStore) => {
    await using runtime = await createTestRuntime(subject, { store: createStore() });
    const run = await runtime.thread().send("sleep");
    await runtime.restart();
    await runtime.advanceTime("3d");
    expect(run.view()).toMatchObject({ status: "completed", text: "sleep" });
  });

  test.each(stores)("a Runtime replies, and follows the fake Date, on the %s store", async (_name, createStore) => {
    await using runtime = await Runtime.open(subject, { store: createStore() });
    expect((await (await runtime.thread().send("hello")).settled()).text).toBe("hello");
    const run = await runtime.thread().send("sleep");
    for await (const event of run) if (event.type === "suspended") await vi.advanceTimersByTimeAsync(3 * DAY_MS);
    expect(run.status).toBe("completed");
  });
});

test.runIf(isMainThread)("the tests above pass in a worker thread, where nextTick is faked too", async () => {
  const vitestPath = join(REPOSITORY_ROOT, "node_modules/vitest/vitest.mjs");
  const flags = ["--pool=threads", "--project=main", "--testNamePattern=all timers"];
  const { stdout } = await promisify(execFile)(process.execPath, [vitestPath, "run", import.meta.filename, ...flags]);
  expect(stdout).toContain("8 passed");
});

test("the built package works under mock.timers of node:test, and lets the process exit", async () => {
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ["--test-reporter=tap", join(import.meta.dirname, "node-test-suite.ts")],
    { timeout: 30_000 },
  );
  expect(stdout).toContain("# pass 3");
});
