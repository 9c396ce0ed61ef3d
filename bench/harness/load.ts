import type { Sample } from "../workload.ts";
import type { MeasuredProcess, ResourceUsage } from "./sandbox.ts";

/** Performs one operation and verifies its reply. Callers run concurrently, each with one operation in flight. */
export type Caller = () => Promise<unknown>;

type UsageSource = Pick<MeasuredProcess, "getUsage">;

const MEASUREMENT_MS = 1250;

/** V8 has optimized an operation's code after this many operations. A slow server stops at the time limit instead. */
const MAX_WARM_UP_OPERATIONS = 20_000;
const DEFAULT_WARM_UP_MS = 6000;

/** Warms `servers` up, then measures the operations that `callers` complete per second of the servers' CPU time. */
export async function measureThroughput(
  servers: readonly UsageSource[],
  callers: readonly Caller[],
  warmUpMs = DEFAULT_WARM_UP_MS,
): Promise<Sample> {
  await runForDuration(warmUpMs, callers, MAX_WARM_UP_OPERATIONS);
  const cost = await measureCost(servers, () => runForDuration(MEASUREMENT_MS, callers));
  const latenciesMs = cost.result;
  return {
    rate: (latenciesMs.length / cost.cpuMs) * 1000,
    columns: {
      "Per second": (latenciesMs.length / cost.wallMs) * 1000,
      "p50 ms": getPercentile(latenciesMs, 50),
      "p99 ms": getPercentile(latenciesMs, 99),
      "Peak MB": cost.peakMemoryMb,
    },
  };
}

export interface Cost<T = unknown> extends ResourceUsage {
  readonly wallMs: number;
  readonly result: T;
}

/** Measures the CPU time that `servers` use during `operation`, and their peak memory after it. */
export async function measureCost<T>(servers: readonly UsageSource[], operation: () => Promise<T>): Promise<Cost<T>> {
  const usageBefore = await getTotalUsage(servers);
  const startedAt = performance.now();
  const result = await operation();
  const wallMs = performance.now() - startedAt;
  const usageAfter = await getTotalUsage(servers);
  return { cpuMs: usageAfter.cpuMs - usageBefore.cpuMs, peakMemoryMb: usageAfter.peakMemoryMb, wallMs, result };
}

async function getTotalUsage(servers: readonly UsageSource[]): Promise<ResourceUsage> {
  const usages = await Promise.all(servers.map((server) => server.getUsage()));
  const sumField = (field: keyof ResourceUsage): number => usages.reduce((sum, usage) => sum + usage[field], 0);
  return { cpuMs: sumField("cpuMs"), peakMemoryMb: sumField("peakMemoryMb") };
}

/** Starts operations while `shouldContinue` returns true. Resolves to their latencies in milliseconds when all end. */
export async function runWhile(
  shouldContinue: (startedCount: number) => boolean,
  callers: readonly Caller[],
): Promise<number[]> {
  const latenciesMs: number[] = [];
  let startedCount = 0;
  const runCallerLoop = async (caller: Caller): Promise<void> => {
    while (shouldContinue(startedCount)) {
      startedCount++;
      const startedAt = performance.now();
      await caller();
      latenciesMs.push(performance.now() - startedAt);
    }
  };
  await Promise.all(callers.map(runCallerLoop));
  return latenciesMs;
}

/** Distributes `operationCount` operations over `callers`, and resolves to their latencies in milliseconds. */
export function runOperations(operationCount: number, callers: readonly Caller[]): Promise<number[]> {
  return runWhile((startedCount) => startedCount < operationCount, callers);
}

function runForDuration(durationMs: number, callers: readonly Caller[], maxOperations = Infinity): Promise<number[]> {
  const deadline = performance.now() + durationMs;
  return runWhile((startedCount) => startedCount < maxOperations && performance.now() < deadline, callers);
}

/** Uses the nearest-rank method. */
export function getPercentile(values: readonly number[], percent: number): number {
  return Float64Array.from(values).sort()[Math.ceil((values.length * percent) / 100) - 1] as number;
}

export function createArray<T>(length: number, createItem: () => T): T[] {
  return Array.from({ length }, createItem);
}
