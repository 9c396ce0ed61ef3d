import { isDurable } from "../responder.ts";
import { createBatcher } from "./batching.ts";

type PersistRecord = (record: string, onPersisted: () => void) => void;

async function openSqliteLog(): Promise<PersistRecord> {
  const { DatabaseSync } = await import("node:sqlite");
  const database = new DatabaseSync("floor.db");
  database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS log (record TEXT)");
  const beginStatement = database.prepare("BEGIN");
  const insertStatement = database.prepare("INSERT INTO log VALUES (?)");
  const commitStatement = database.prepare("COMMIT");
  const enqueueWrite = createBatcher<Parameters<PersistRecord>>((batch) => {
    beginStatement.run();
    for (const [record] of batch) insertStatement.run(record);
    commitStatement.run();
    for (const [, onPersisted] of batch) onPersisted();
  });
  return (record, onPersisted) => enqueueWrite([record, onPersisted]);
}

/** If `isDurable`, writes the records of each event loop iteration in one synced transaction. */
export const persistRecord: PersistRecord = isDurable ? await openSqliteLog() : (_record, onPersisted) => onPersisted();
