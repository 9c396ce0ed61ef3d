// Measures one graph topology on one library, and posts the sample to the parent thread.
import { parentPort, workerData } from "node:worker_threads";
import { getPercentile } from "../harness/load.ts";
import type { Sample } from "../workload.ts";
import { EXPECTED_COUNTS, type Topology } from "./topologies.ts";

export interface EngineOptions {
  readonly library: "graphport" | "langgraph";
  readonly topology: Topology;
}

const WARM_UP_ROUNDS = 5;
const MEASURED_ROUNDS = 5;
const ROUND_MS = 250;

/** Returns the median rate of the measured rounds. */
async function measureOperation(operation: () => Promise<void>): Promise<Sample> {
  const rates: number[] = [];
  while (rates.length < WARM_UP_ROUNDS + MEASURED_ROUNDS) rates.push(await measureRound(operation));
  const rate = getPercentile(rates.slice(WARM_UP_ROUNDS), 50);
  return { rate, columns: { "CPU µs": 1e6 / rate } };
}

/** Returns the operations per second of CPU time. */
async function measureRound(operation: () => Promise<void>): Promise<number> {
  const startedAt = performance.now();
  const cpuBefore = process.cpuUsage();
  let operationCount = 0;
  // The batch size grows, so that the cost of reading the clock is negligible even for a short operation.
  while (performance.now() - startedAt < ROUND_MS) {
    const batchSize = 1 + (operationCount >> 3);
    for (let index = 0; index < batchSize; index++) await operation();
    operationCount += batchSize;
  }
  const { user, system } = process.cpuUsage(cpuBefore);
  return operationCount / ((user + system) / 1e6);
}

const { library, topology } = workerData as EngineOptions;
const { graphFactories } = await (library === "graphport" ? import("./graphport.ts") : import("./langgraph.ts"));
const invokeGraph = graphFactories[topology]();
const expectedCount = EXPECTED_COUNTS[topology];

const sample = await measureOperation(async () => {
  const { count } = await invokeGraph();
  if (count !== expectedCount) {
    throw new Error(`Expected \`count\` ${expectedCount} from the ${topology} graph of ${library}, but got ${count}.`);
  }
});
parentPort?.postMessage(sample);
