import { GraphportError } from "../../core/errors.ts";
import { sleep } from "../../util/timers.ts";
import { createStoreFailedError } from "../errors.ts";

export const BUSY_TIMEOUT_MS = 30_000;
const MAX_RETRY_DELAY_MS = 10;

// Primary result codes: https://sqlite.org/rescode.html
const SQLITE_BUSY = 5;
const SQLITE_CORRUPT = 11;
const SQLITE_FULL = 13;
const SQLITE_NOTADB = 26;

/** `errcode` is an extended result code, whose low byte is the primary code. Returns 0 for a non-SQLite error. */
function getResultCode(error: unknown): number {
  return ((error as { errcode?: number } | undefined)?.errcode ?? 0) & 0xff;
}

export function isBusyError(error: unknown): boolean {
  return getResultCode(error) === SQLITE_BUSY;
}

/**
 * Retries `operation` while another connection holds a lock that it needs, and converts errors to `GraphportError`.
 * SQLite's own busy timeout would block the event loop.
 */
export async function retryWhileBusy<T>(operation: () => T): Promise<T> {
  let waitedMs = 0;
  for (let attempt = 1; ; attempt++) {
    try {
      return operation();
    } catch (error) {
      if (!isBusyError(error) || waitedMs > BUSY_TIMEOUT_MS) throw toStoreError(error);
    }
    const delayMs = Math.min(attempt, MAX_RETRY_DELAY_MS);
    await sleep(delayMs);
    waitedMs += delayMs;
  }
}

export function toStoreError(cause: unknown): GraphportError {
  if (cause instanceof GraphportError) return cause;
  const code = getResultCode(cause);
  if (code === SQLITE_BUSY) {
    const message = `Another process has kept the store locked for more than ${BUSY_TIMEOUT_MS} ms.`;
    return new GraphportError("unavailable", message, { cause });
  }
  if (code === SQLITE_CORRUPT || code === SQLITE_NOTADB) {
    return new GraphportError("store_damaged", "The store is corrupt, or is not a database.", { cause });
  }
  return createStoreFailedError(cause, { isDiskFull: code === SQLITE_FULL });
}
