import { clearRealTimer, setRealInterval } from "../../util/timers.ts";
import type { ConnectOptions, ThreadKey } from "../store.ts";
import type { AgentDatabase } from "./database.ts";

const POLL_INTERVAL_MS = 50;

interface DatabaseVersion {
  readonly lastCommitId: number;
  /** Changes only when another connection commits. */
  readonly dataVersion: number;
  readonly erasureCount: number;
  readonly workSignalCount: number;
}

type ThreadChange = ThreadKey & { readonly seq: number };

/**
 * Calls `onChange` and `onWorkDue` for the writes of other connections. SQLite has no cross-process notifications, but
 * polling `data_version` is cheap. Returns a function that stops polling.
 */
export function startChangePoller(database: AgentDatabase, options: ConnectOptions): () => void {
  const { onChange, onWorkDue, logger } = options;
  let version = database.runReadTransaction(() => readVersion(database));

  function readChanges(): ThreadChange[] | undefined {
    const previous = version;
    version = readVersion(database);
    if (version.dataVersion === previous.dataVersion) return [];
    if (version.erasureCount !== previous.erasureCount) return undefined;
    return listChangedThreads(database, previous.lastCommitId, version.lastCommitId);
  }

  const timer = setRealInterval(() => {
    try {
      const previous = version;
      const changes = database.runReadTransaction(readChanges);
      if (!changes) onChange();
      for (const { principal, threadId, seq } of changes ?? []) onChange({ principal, threadId }, seq);
      const hasWorkSignal = version.workSignalCount !== previous.workSignalCount;
      if (hasWorkSignal && version.dataVersion !== previous.dataVersion) onWorkDue?.();
    } catch (err) {
      logger.debug({ err }, "Could not poll the store for changes");
    }
  }, POLL_INTERVAL_MS).unref();
  return () => clearRealTimer(timer);
}

function readVersion(database: AgentDatabase): DatabaseVersion {
  const sql = `SELECT coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'commits'), 0) AS lastCommitId,
    erasure_count AS erasureCount, work_signal_count AS workSignalCount FROM counters`;
  const counters = database.getRow(sql) as Omit<DatabaseVersion, "dataVersion">;
  const { data_version: dataVersion } = database.getRow("PRAGMA data_version") as { data_version: number };
  return { ...counters, dataVersion };
}

/** Returns `undefined` if a commit after `afterId` has already been deleted, since its thread is then unknown. */
function listChangedThreads(database: AgentDatabase, afterId: number, lastId: number): ThreadChange[] | undefined {
  const remaining = database.getRow<{ count: number }>("SELECT count(*) AS count FROM commits WHERE id > ?", afterId);
  if (remaining?.count !== lastId - afterId) return undefined;
  const sql = `SELECT principal, name AS threadId, max(seq) + 1 AS seq
    FROM commits c NOT INDEXED
    CROSS JOIN threads t ON t.id = c.thread_id
    CROSS JOIN namespaces n ON n.id = t.namespace_id
    WHERE c.id > ? AND agent = ? GROUP BY thread_id`;
  return database.getRows(sql, afterId, database.agent);
}
