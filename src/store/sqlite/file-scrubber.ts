import { once } from "node:events";
import { statSync } from "node:fs";
import { Worker } from "node:worker_threads";
import { GraphportError } from "../../core/errors.ts";
import type { Logger } from "../../core/logger.ts";
import { sleep } from "../../util/timers.ts";
import type { AgentDatabase } from "./database.ts";
import { BUSY_TIMEOUT_MS, retryWhileBusy, toStoreError } from "./errors.ts";

/** `VACUUM` blocks all writers while it copies the file, so deleting one thread runs it only up to this file size. */
const MAX_QUICK_VACUUM_BYTES = 32 * 2 ** 20;

/** How long a caller waits for other connections to stop reading the write-ahead log. */
const TRUNCATE_TIMEOUT_MS = 3000;
const TRUNCATE_RETRY_DELAY_MS = 20;

/** Runs in a worker thread, so that a long `VACUUM` does not block the event loop. */
const VACUUM_SCRIPT = `
  const { DatabaseSync } = require("node:sqlite");
  const { path, timeout } = require("node:worker_threads").workerData;
  const sqlite = new DatabaseSync(path, { timeout });
  sqlite.exec("PRAGMA synchronous = FULL; VACUUM");
  sqlite.close();`;

/**
 * Removes the copies of deleted rows that `secure_delete` leaves. Old versions of pages stay in the write-ahead log
 * until it is truncated. And when SQLite rebalances a page, it can leave a copy of a row that is still live in the
 * page's unallocated space, which deleting that row does not overwrite. Only `VACUUM` removes those.
 */
export class FileScrubber implements Disposable {
  readonly #database: AgentDatabase;
  readonly #path: string;
  readonly #logger: Logger;
  /** Serializes `VACUUM`, so that concurrent deletions share one. Never rejects. */
  #vacuumQueue: Promise<unknown> = Promise.resolve();
  #retryTimer: NodeJS.Timeout | undefined;

  constructor(database: AgentDatabase, path: string, logger: Logger) {
    this.#database = database;
    this.#path = path;
    this.#logger = logger;
  }

  /** Resolves once no byte of a deleted row remains in the file or its write-ahead log. */
  async scrub(): Promise<void> {
    const vacuum = this.#vacuumQueue.then(() => this.#vacuumIfPending());
    this.#vacuumQueue = vacuum.catch(() => {});
    // Truncating needs no disk space, so it may succeed although `VACUUM` fails.
    await vacuum.finally(() => this.#truncateLog());
  }

  /** Like `scrub`, but only logs a failure, since the rows are already deleted. */
  async scrubOrWarn(): Promise<void> {
    await this.scrub().catch((error) => this.#logFailure(error));
  }

  /** Like `scrubOrWarn`, but a large file's `VACUUM` stays pending until the next `scrub`. */
  async scrubQuickly(): Promise<void> {
    if (statSync(this.#path).size <= MAX_QUICK_VACUUM_BYTES) await this.scrubOrWarn();
    else await this.#truncateLog().catch((error) => this.#logFailure(error));
  }

  [Symbol.dispose](): void {
    clearTimeout(this.#retryTimer);
  }

  async #vacuumIfPending(): Promise<void> {
    const selectSql = "SELECT deletion_count AS count FROM counters WHERE deletion_count > vacuumed_deletion_count";
    const pending = await retryWhileBusy(() => this.#database.getRow<{ count: number }>(selectSql));
    if (!pending) return;
    const workerData = { path: this.#path, timeout: BUSY_TIMEOUT_MS };
    try {
      await once(new Worker(VACUUM_SCRIPT, { eval: true, execArgv: [], workerData }), "exit");
    } catch (error) {
      throw toStoreError(error);
    }
    const updateSql = "UPDATE counters SET vacuumed_deletion_count = max(vacuumed_deletion_count, ?)";
    await retryWhileBusy(() => this.#database.execute(updateSql, pending.count));
  }

  /** After a timeout, it keeps trying in the background. */
  async #truncateLog(): Promise<void> {
    for (let waitedMs = 0; waitedMs < TRUNCATE_TIMEOUT_MS; waitedMs += TRUNCATE_RETRY_DELAY_MS) {
      if (await retryWhileBusy(() => this.#tryTruncateLog())) return;
      await sleep(TRUNCATE_RETRY_DELAY_MS);
    }
    this.#scheduleTruncation();
    const message = `Deleted data is still in the store's write-ahead log, which another connection has used for more than ${TRUNCATE_TIMEOUT_MS} ms.`;
    throw new GraphportError("unavailable", message);
  }

  #scheduleTruncation(): void {
    clearTimeout(this.#retryTimer);
    this.#retryTimer = setTimeout(() => {
      try {
        if (!this.#tryTruncateLog()) this.#scheduleTruncation();
      } catch (error) {
        this.#logFailure(error);
      }
    }, TRUNCATE_TIMEOUT_MS).unref();
  }

  /** Returns `false` if another connection is reading or writing the log. */
  #tryTruncateLog(): boolean {
    return this.#database.getRow<{ busy: number }>("PRAGMA wal_checkpoint(TRUNCATE)")?.busy === 0;
  }

  #logFailure(err: unknown): void {
    this.#logger.warn({ err }, "Could not remove all copies of deleted data from the store's files");
  }
}
