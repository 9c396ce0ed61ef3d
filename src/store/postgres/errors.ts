import pg from "pg";
import { GraphportError } from "../../core/errors.ts";
import { createStoreFailedError } from "../errors.ts";
import type { Address } from "./address.ts";

// SQLSTATE codes: https://www.postgresql.org/docs/current/errcodes-appendix.html

/** Unique violation, serialization failure and deadlock: the transaction lost a race and had no effect. */
const CONFLICT_SQLSTATES = new Set(["23505", "40001", "40P01"]);

/** A connection or login failed, the server is starting or stopping, or it has become a read-only standby. */
const UNAVAILABLE_SQLSTATES = /^(08|28|57|53300|55000|25006)/;

const INTERNAL_ERROR_CLASS = "XX";
const DISK_FULL_SQLSTATE = "53100";

/** Returns `undefined` unless the server sent the error. */
function getSqlState(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

export function isConflictError(error: unknown): boolean {
  return CONFLICT_SQLSTATES.has(getSqlState(error) ?? "");
}

export function toStoreError(cause: unknown): GraphportError {
  if (cause instanceof GraphportError) return cause;
  const sqlState = getSqlState(cause);
  if (sqlState === undefined || UNAVAILABLE_SQLSTATES.test(sqlState)) {
    return new GraphportError("unavailable", "The store is unreachable. Retry the request.", { cause });
  }
  if (sqlState.startsWith(INTERNAL_ERROR_CLASS)) {
    return new GraphportError("store_damaged", "The store is corrupt.", { cause });
  }
  return createStoreFailedError(cause, { isDiskFull: sqlState === DISK_FULL_SQLSTATE });
}

/** Only the operator sees a start-up error, so its message includes the cause. */
export function toStartupError({ redactedUrl }: Address, error: unknown): GraphportError {
  if (error instanceof GraphportError) return error;
  // The AggregateError for a host with several addresses has a code but no message.
  const { message, code } = error as NodeJS.ErrnoException;
  return new GraphportError(toStoreError(error).code, `Cannot open the store ${redactedUrl}: ${message || code}.`);
}
