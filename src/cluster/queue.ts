import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { createPostgresBackend, type PostgresPoolConfig, Queue } from "bullmq";
import type { Logger } from "../core/logger.ts";
import type { JobQueue } from "../runtime/index.ts";
import type { Address } from "../store/postgres/address.ts";
import { toStartupError } from "../store/postgres/errors.ts";
import { JobBatcher } from "./job-batcher.ts";
import { QueueWorker } from "./worker.ts";

/** How long `close` waits for an unresponsive database. */
const CLOSE_TIMEOUT_MS = 3000;

/** Only the log must be durable: a job that is lost in a database crash is enqueued again from it. */
const SERVER_SETTINGS = { synchronous_commit: "off" };

interface QueueOptions {
  readonly address: Address;
  readonly agent: string;
  readonly logger: Logger;
  readonly lockMs: number;
}

/** Opens the agent's BullMQ queue, in the schema `<store schema>_queue`. */
export async function openJobQueue({ address, agent, logger, lockMs }: QueueOptions): Promise<JobQueue> {
  // An agent's name may be too long for a queue name, or contain a colon, which BullMQ forbids.
  const queueName = `${agent.replace(/\W/g, "-").slice(0, 30)}-${hash("sha256", agent).slice(0, 16)}`;
  const schema = `${address.schema}_queue`;
  const connection = { ...address.buildClientConfig(SERVER_SETTINGS), schema } as PostgresPoolConfig;
  // The store logs an outage once as a warning, whereas BullMQ reports every failed attempt.
  const logError = (err: unknown): void => logger.debug({ err }, "A queue operation failed");
  const queue = new Queue(queueName, { connection: { ...connection, max: 2, migrate: true } }, createPostgresBackend);
  queue.on("error", logError);
  try {
    await queue.waitUntilReady();
  } catch (error) {
    await queue.close();
    throw toStartupError(address, error);
  }

  // `addBulk` creates two temporary tables per call, which costs more than it saves.
  const batcher = new JobBatcher((data, jobId) =>
    queue.add("run", data, { jobId, removeOnComplete: true, removeOnFail: true }).catch(logError),
  );
  let worker: QueueWorker | undefined;
  return {
    enqueueJob(runJob, isRetry) {
      if (isRetry) batcher.enqueueSingle(runJob);
      else batcher.enqueueBatched(runJob);
    },
    startWorker(processJob, capacity) {
      worker = new QueueWorker({
        queueName,
        connection: { ...connection, max: 4 },
        batcher,
        processJob,
        capacity,
        lockMs,
        logError,
      });
    },
    stopWorker() {
      void worker?.close();
    },
    async close() {
      const drained = Promise.all([batcher.waitUntilIdle(), worker?.close()]);
      await Promise.race([drained, sleep(CLOSE_TIMEOUT_MS, undefined, { ref: false })]);
      await queue.close();
    },
  };
}
