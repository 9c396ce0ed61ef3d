import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { agent, sqliteStore } from "../../src/index.ts";
import { createTempDirectory, openRuntime } from "../support/runtime.ts";

const WORKER_PATH = join(import.meta.dirname, "crashing-worker.ts");
const MAX_CRASH_COUNT = 20;
const HEALTHY_MESSAGES = Array.from({ length: 5 }, () => "healthy");

/** Restarts the worker until it exits normally. Returns each run's failure code or status, in message order. */
async function runWorkerUntilExit(messages: string[]) {
  const path = join(createTempDirectory(), "state.db");
  let crashCount = 0;
  for (; crashCount < MAX_CRASH_COUNT; crashCount++) {
    const child = spawn(process.execPath, [WORKER_PATH, path, ...messages], { stdio: "ignore" });
    onTestFinished(() => child.kill("SIGKILL"));
    const [exitCode, signal] = await once(child, "exit");
    if (exitCode === 0) break;
    expect(signal).toBe("SIGKILL");
  }
  const runtime = await openRuntime(agent({ name: "worker", run() {} }), { store: sqliteStore(path), resume: false });
  const runs = await Promise.all(messages.map((_text, index) => runtime.findRunByKey(String(index))));
  return { crashCount, outcomes: runs.map((run) => run.view().failure?.code ?? run.status) };
}

test("a run that kills its process after each step fails alone, after maxCrashes crashes in the quarantine", async () => {
  const { crashCount, outcomes } = await runWorkerUntilExit(["crash", ...HEALTHY_MESSAGES]);
  expect(outcomes).toEqual(["crashed", ...HEALTHY_MESSAGES.map(() => "completed")]);
  expect(crashCount).toBe(3 + 5);
});

test("a hung run neither blocks other runs nor fails for their crashes", async () => {
  const { outcomes } = await runWorkerUntilExit(["hang", "crash", "healthy", "crash"]);
  expect(outcomes).toEqual(["submitted", "crashed", "completed", "crashed"]);
});
