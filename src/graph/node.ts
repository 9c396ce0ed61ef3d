import type { Context } from "../core/context.ts";
import { describeType, isPlainObject } from "../util/json.ts";
import { createArgumentError, createGraphError } from "./errors.ts";

export interface RetryPolicy {
  /** The maximum number of attempts, including the first. */
  readonly attempts: number;
  /** The delay before the second attempt. It doubles for each later attempt. Default: 200. */
  readonly delayMs?: number;
  /** The upper bound of the delay. Default: 30,000. */
  readonly maxDelayMs?: number;
  /** Whether to retry after `error`. Default: true, except for a `GraphportError` that is not retryable. */
  readonly when?: (error: unknown) => boolean;
}

export interface NodeOptions {
  readonly retry?: RetryPolicy;
  /** The timeout of each attempt. Time spent waiting for an answer or an approval is not counted. */
  readonly timeoutMs?: number;
  /** The maximum number of concurrent tasks of this node in one fan-out. */
  readonly concurrency?: number;
}

interface OptionRule {
  /** Describes the valid values in an error message. */
  readonly expected: string;
  readonly isValid: (value: unknown) => boolean;
}

const COUNT_RULE: OptionRule = {
  expected: "a positive integer",
  // Unlike `Number.isInteger`, this accepts Infinity, which means no limit.
  isValid: (value) => typeof value === "number" && value >= 1 && Math.floor(value) === value,
};

const DELAY_RULE: OptionRule = {
  expected: "a non-negative number",
  isValid: (value) => typeof value === "number" && value >= 0,
};

const OPTION_RULES = new Map<string, OptionRule>([
  [
    "retry",
    { expected: 'an object with "attempts"', isValid: (value) => isPlainObject(value) && value.attempts !== undefined },
  ],
  ["retry.attempts", COUNT_RULE],
  ["retry.delayMs", DELAY_RULE],
  ["retry.maxDelayMs", DELAY_RULE],
  ["retry.when", { expected: "a function", isValid: (value) => typeof value === "function" }],
  ["timeoutMs", { expected: "a positive number", isValid: (value) => typeof value === "number" && value > 0 }],
  ["concurrency", COUNT_RULE],
]);

/** Throws for an unknown or out-of-range option, which would otherwise silently disable a retry or a limit. */
export function validateNodeOptions(nodeName: string, options: object, pathPrefix = ""): void {
  for (const [key, value] of Object.entries(options)) {
    const path = pathPrefix + key;
    const rule = OPTION_RULES.get(path);
    if (!rule) {
      const validPaths = [...OPTION_RULES.keys()].join(", ");
      throw createGraphError(`Unknown option "${path}" for the node "${nodeName}". Valid options: ${validPaths}.`);
    }
    if (value === undefined) continue;
    if (!rule.isValid(value)) {
      const actual = typeof value === "number" ? value : describeType(value);
      throw createGraphError(`The option "${path}" of the node "${nodeName}" must be ${rule.expected}, not ${actual}.`);
    }
    if (isPlainObject(value)) validateNodeOptions(nodeName, value, `${path}.`);
  }
}

/** Makes `node` wait until no running branch can reach it, and then run once. */
export function join<S, Result>(node: (state: S, ctx: Context) => Result): (state: S, ctx: Context) => Result {
  if (typeof node !== "function") throw createArgumentError('join(): "node" must be a function', node);
  // Copying the properties of `node` keeps the plan of a subgraph.
  return Object.assign((state: S, ctx: Context) => node(state, ctx), node, { isJoin: true });
}
