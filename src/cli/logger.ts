import { pathToFileURL } from "node:url";
import type { Logger } from "../core/logger.ts";
import { packageDirectory, requireDependency } from "../loader/installation.ts";
import { getEnvironmentSecrets } from "../util/secrets.ts";
import { sanitizeForTerminal } from "./sanitize.ts";

export const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export const LOG_FORMATS = ["json", "text"] as const;

export interface LogFlags {
  readonly logLevel: (typeof LOG_LEVELS)[number];
  readonly logFormat: (typeof LOG_FORMATS)[number];
}

interface SerializedError {
  readonly type?: string;
  readonly message: string;
  readonly code?: string;
  readonly stack?: string;
  readonly cause?: SerializedError;
}

const MAX_CAUSE_DEPTH = 5;

/** Creates a logger that writes to stderr. Loading pino takes a quarter of start-up, so the first line triggers it. */
export function createLogger({ logLevel, logFormat }: LogFlags): Logger {
  let pinoLogger: Logger | undefined;
  const createMethod = (level: keyof Logger): Logger["info"] => {
    if (LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(logLevel)) return () => {};
    return (fields, message) => {
      pinoLogger ??= createPinoLogger(logFormat);
      pinoLogger[level](fields, message);
    };
  };
  return {
    debug: createMethod("debug"),
    info: createMethod("info"),
    warn: createMethod("warn"),
    error: createMethod("error"),
  };
}

function createPinoLogger(logFormat: LogFlags["logFormat"]): Logger {
  const pino: typeof import("pino") = requireDependency("pino");
  // Error messages may quote a secret, which a log line then contains JSON-escaped.
  const secrets = getEnvironmentSecrets().map((secret) => JSON.stringify(secret).slice(1, -1));
  const options = {
    level: "debug",
    base: { pid: process.pid },
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
    serializers: { err: (error: unknown) => serializeError(error, 0) },
  };
  return pino(options, {
    write(jsonLine) {
      const redactedLine = secrets.reduce((line, secret) => line.replaceAll(secret, "[secret]"), jsonLine);
      process.stderr.write(logFormat === "text" ? formatTextLine(redactedLine) : redactedLine);
    },
  });
}

/** Omits all other properties, because HTTP and model clients attach the request, with its API key and prompt. */
function serializeError(error: unknown, depth: number): SerializedError | undefined {
  if (error === undefined || depth > MAX_CAUSE_DEPTH) return undefined;
  const { name, message, code, stack, cause } = Object(error) as NodeJS.ErrnoException;
  if (typeof message !== "string") return { message: typeof error === "object" ? "Not an Error" : String(error) };
  return { type: name, message, code, stack, cause: serializeError(cause, depth + 1) };
}

function formatTextLine(jsonLine: string): string {
  const { time, level, pid: _, msg, err, ...fields } = JSON.parse(jsonLine);
  const pairs = Object.entries(fields).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
  let text = `${new Date(time).toTimeString().slice(0, 8)} ${level.toUpperCase()} ${msg}${pairs.join("")}`;
  for (let error: SerializedError | undefined = err; error; error = error.cause) {
    text += `\n${error === err ? "" : "Caused by "}${trimStack(error.stack ?? error.message)}`;
  }
  return `${sanitizeForTerminal(text).replaceAll("\n", "\n  ")}\n`;
}

/** Removes the graphport and Node.js frames below the agent's code. A stack with no agent frame is left unchanged. */
function trimStack(stack: string): string {
  const distUrl = `${pathToFileURL(packageDirectory)}/dist/`;
  const lines = stack.split("\n");
  const lastAgentFrameIndex = lines.findLastIndex(
    (line) => /^ +at .*:\d+/.test(line) && !line.includes(distUrl) && !/\bnode:/.test(line),
  );
  return lastAgentFrameIndex === -1 ? stack : lines.slice(0, lastAgentFrameIndex + 1).join("\n");
}
