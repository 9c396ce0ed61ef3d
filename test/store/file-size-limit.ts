// A child process of sqlite.test.ts. Fills a store up to the process's file size limit, frees space, and prints what
// `append` and `assertWritable` did at each stage.
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { defaultLogger } from "../../src/core/logger.ts";
import { sqliteStore } from "../../src/store/sqlite/index.ts";

const path = process.argv[2] as string;
const connection = await sqliteStore(path).connect({ agent: "agent", logger: defaultLogger, onChange() {} });
const info = { origin: "api", at: 1, attachedOwnerId: null };
const body = JSON.stringify("x".repeat(100_000));
let threadCount = 0;

function getOutcome(operation: Promise<unknown>): Promise<string> {
  return operation.then(
    () => "ok",
    ({ code }) => code,
  );
}

function appendThread(): Promise<string> {
  threadCount++;
  const key = { principal: "ann", threadId: `t${threadCount}` };
  return getOutcome(connection.append([{ ...key, epoch: 1, seq: 0, body, info, runs: [], keys: [] }]));
}

const outcomes = [await getOutcome(connection.assertWritable())];
let appendOutcome = "ok";
while (appendOutcome === "ok") appendOutcome = await appendThread();
outcomes.push(appendOutcome, await getOutcome(connection.assertWritable()));
await sleep(1100);
outcomes.push(await getOutcome(connection.assertWritable()));
// The limit applies to each file, so moving the write-ahead log into the database file frees space.
new DatabaseSync(path).exec("PRAGMA wal_checkpoint(TRUNCATE)");
await sleep(1100);
outcomes.push(await getOutcome(connection.assertWritable()), await appendThread());
console.log(JSON.stringify(outcomes));
