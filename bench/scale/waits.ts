// A server whose store holds many suspended runs.
import { equal } from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type A2AClient, COMPLETED_STATE, createUserMessage, type Task } from "../clients/a2a.ts";
import { getPercentile, measureCost } from "../harness/load.ts";
import type { MeasuredProcess, Sandbox } from "../harness/sandbox.ts";
import { formatNumber } from "../table.ts";
import type { Metric } from "../workload.ts";
import { runConcurrently, startHttpServer } from "./servers.ts";

const WAITS_AGENT = { agent: "agents/waits.ts" };
const SUSPENDED_RUN_COUNT = 100_000;
const SUSPENDED_DURATION_MS = 3 * 86_400_000;

const TIMER_COUNT = 2000;
const TIMER_INTERVAL_MS = 2;
/** Long enough to start all timers and to restart the server, so that each run is read from the store when it is due. */
const TIMER_DELAY_MS = 8000;

/** V8 collects garbage for a while after a burst of work. */
const SETTLE_MS = 20_000;
const IDLE_MS = 10_000;

async function startTimer(a2a: A2AClient, dueAt: number): Promise<string> {
  const params = { message: createUserMessage(String(dueAt)), configuration: { returnImmediately: true } };
  return (await a2a.callMethod<{ task: Task }>("SendMessage", params)).task.id;
}

async function countWorkingTasks(a2a: A2AClient): Promise<number> {
  return (await a2a.callMethod<{ totalSize: number }>("ListTasks", { status: "TASK_STATE_WORKING" })).totalSize;
}

async function measureIdleCpuMsPerSecond(server: MeasuredProcess): Promise<number> {
  await sleep(SETTLE_MS);
  const { cpuMs, wallMs } = await measureCost([server], () => sleep(IDLE_MS));
  return (cpuMs / wallMs) * 1000;
}

async function readLatenessMs(a2a: A2AClient, taskId: string): Promise<number> {
  const { status, artifacts = [] } = await a2a.getTask(taskId);
  equal(status.state, COMPLETED_STATE);
  return Number(artifacts[0]?.parts[0]?.text);
}

export async function measureSuspendedRuns(sandbox: Sandbox): Promise<Metric[]> {
  const first = await startHttpServer(sandbox, WAITS_AGENT);
  await runConcurrently(SUSPENDED_RUN_COUNT, () => startTimer(first.a2a, Date.now() + SUSPENDED_DURATION_MS));
  const { peakMemoryMb } = await first.server.getUsage();
  const idleCpuMs = await measureIdleCpuMsPerSecond(first.server);

  const firstDueAt = Date.now() + TIMER_DELAY_MS;
  const dueTimes = Array.from({ length: TIMER_COUNT }, (_, index) => firstDueAt + index * TIMER_INTERVAL_MS);
  const taskIds: string[] = [];
  await runConcurrently(TIMER_COUNT, async () => taskIds.push(await startTimer(first.a2a, dueTimes.pop() as number)));
  await first.server.kill();

  const { server, a2a } = await startHttpServer(sandbox, WAITS_AGENT);
  await a2a.getTask(taskIds[0]);
  const restartMs = performance.now() - server.spawnedAt;
  await sleep(firstDueAt + TIMER_COUNT * TIMER_INTERVAL_MS + 1000 - Date.now());
  const latenessesMs = await Array.fromAsync(taskIds, (taskId) => readLatenessMs(a2a, taskId));
  equal(await countWorkingTasks(a2a), SUSPENDED_RUN_COUNT);

  const timerLabel = `ms late, ${1000 / TIMER_INTERVAL_MS} timers a second`;
  return [
    {
      label: `Peak MB, after ${formatNumber(SUSPENDED_RUN_COUNT)} suspended runs`,
      value: peakMemoryMb,
      upperBound: 150,
    },
    { label: "CPU ms per idle second", value: idleCpuMs, upperBound: 10 },
    { label: "ms from a restart to the first GetTask", value: restartMs, upperBound: 1000 },
    { label: `p50 ${timerLabel}`, value: getPercentile(latenessesMs, 50) },
    { label: `p99 ${timerLabel}`, value: getPercentile(latenessesMs, 99), upperBound: 100 },
  ];
}
