import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { agent, Runtime } from "../../src/index.ts";
import { postgresStore } from "../../src/store/postgres/index.ts";
import { buildStreamedText } from "../a2a/fixture.ts";
import { buildUserMessage, createA2ARpcClient } from "../support/a2a-wire.ts";
import { startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { createRecordingLogger } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";

export const AGENT_PATH = join(import.meta.dirname, "steps-agent.mjs");

/** Starts `count` server processes concurrently on one database. */
export async function startReplicas(url: string, count = 3) {
  const cwd = createTempProject();
  const startReplica = (...flags: string[]) => startServer([AGENT_PATH, "--store", url, ...flags], { cwd });
  const replicas = await Promise.all(Array.from({ length: count }, () => startReplica()));
  const effectLogPath = join(cwd, "effects.log");

  /** Returns one entry for each execution of a step, on any replica. */
  function readEffects(): { runId: string; step: number; key: string; pid: number }[] {
    if (!existsSync(effectLogPath)) return [];
    const completeLines = readFileSync(effectLogPath, "utf8").split("\n").slice(0, -1);
    return completeLines.map((line) => JSON.parse(line));
  }

  /** Returns the replica that executed the latest step. */
  async function findActiveReplica() {
    const { pid } = await waitUntil(() => readEffects().at(-1));
    return replicas.find(({ child }) => child.pid === pid);
  }

  return { replicas, startReplica, cwd, readEffects, findActiveReplica };
}

/** Sends tasks of `stepCount` steps to the replicas, round-robin, until it is stopped. Failed requests are retried. */
export function startLoad(getUrls: () => string[], stepCount: number) {
  /** The ids of the acknowledged tasks. */
  const taskIds: string[] = [];
  const errors: unknown[] = [];
  let isRunning = true;
  let requestCount = 0;

  async function sendTask() {
    const params = { message: buildUserMessage(`${stepCount} 100`), configuration: { returnImmediately: true } };
    const headers = { "idempotency-key": randomUUID() };
    while (true) {
      const urls = getUrls();
      const rpc = createA2ARpcClient(urls[requestCount % urls.length]);
      requestCount++;
      const { result, error } = await rpc.call("SendMessage", params, { headers }).catch(() => ({}));
      if (result) {
        taskIds.push(result.task.id);
        return;
      }
      if (error) errors.push(error);
      await sleep(50);
    }
  }

  const senders = Array.from({ length: 3 }, async () => {
    while (isRunning) {
      await sendTask();
      await sleep(60);
    }
  });
  return {
    taskIds,
    errors,
    waitForMoreTasks(count: number) {
      const expectedCount = taskIds.length + count;
      return waitUntil(() => taskIds.length >= expectedCount);
    },
    async stop() {
      isRunning = false;
      await Promise.all(senders);
    },
  };
}

/**
 * Waits until `taskIds` have completed, and asserts that the store has no other task, that each ended once with its
 * complete text, and that each step had one idempotency key. Returns the tasks' events.
 */
export async function expectTasksCompleted(url: string, taskIds: string[], { stepCount, readEffects }) {
  const runtime = await Runtime.open(agent({ name: "steps-agent", run() {} }), {
    store: postgresStore(url),
    logger: createRecordingLogger(),
    resume: false,
  });
  try {
    await expect
      .poll(async () => (await runtime.runs({ status: "completed" })).total, { timeout: 40_000 })
      .toBe(taskIds.length);
    expect((await runtime.runs()).total).toBe(taskIds.length);
    const runs = await Promise.all(taskIds.map((id) => runtime.run(id)));
    for (const run of runs) {
      expect(run.view().text).toBe(buildStreamedText(stepCount));
      expect(run.events().filter(({ type }) => type === "ended")).toHaveLength(1);
      expect(run.events().filter(({ type }) => type === "recorded")).toHaveLength(stepCount);
    }
    expect(new Set(readEffects().map(({ key }) => key)).size).toBe(taskIds.length * stepCount);
    return runs.flatMap((run) => run.events());
  } finally {
    await runtime.close();
  }
}

export function countCrashes(events) {
  return events.filter(({ crashed }) => crashed).length;
}
