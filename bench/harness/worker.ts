import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { Sample } from "../workload.ts";

/**
 * Runs `moduleUrl` in a worker thread, and returns the sample that it posts.
 * Each library needs its own thread, because LangGraph.js enables async context tracking for the whole thread.
 */
export async function measureInWorker(moduleUrl: URL, workerData: object): Promise<Sample> {
  await using worker = new Worker(moduleUrl, { workerData });
  const [sample] = await once(worker, "message");
  return sample;
}
