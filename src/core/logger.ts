import { randomUUID } from "node:crypto";
import { type Failure, GraphportError, isErrorCode } from "./errors.ts";

type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/** The part of pino's interface that graphport calls. An exception is in the `err` field. */
export interface Logger {
  readonly debug: LogMethod;
  readonly info: LogMethod;
  readonly warn: LogMethod;
  readonly error: LogMethod;
}

const discardLine: LogMethod = () => {};
const printLine: LogMethod = (fields, message) => console.error("graphport: %s", message, fields);

/** Prints warnings and errors to stderr. */
export const defaultLogger: Logger = { debug: discardLine, info: discardLine, warn: printLine, error: printLine };

/** Converts a thrown value to a failure that is safe to send to a caller, and logs the private details. */
export function toFailure(error: unknown, logger: Logger, fields: Record<string, unknown> = {}): Failure {
  if (error instanceof GraphportError) {
    const { code, message, retryable, cause } = error;
    if (cause !== undefined) logger.warn({ ...fields, code, err: cause }, message);
    return { code: isErrorCode(code) ? code : "failed", message, retryable };
  }
  const errorId = randomUUID();
  logger.error({ ...fields, errorId, err: error }, "Unexpected error");
  return { code: "internal", message: `Internal error. The server's log has it under ${errorId}.`, retryable: false };
}
