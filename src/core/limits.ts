import { GraphportError } from "./errors.ts";
import { DEFAULT_MAX_STEPS } from "./program.ts";

export interface Limits {
  /** Maximum concurrent runs. The same number may be queued; beyond that, a new run is rejected as `overloaded`. */
  readonly maxRuns: number;
  /** Super-steps in one graph or subgraph of a run. */
  readonly maxSteps: number;
  /** The total size of one run's output. */
  readonly maxOutputBytes: number;
  /** A thread's state, and any one result of `ctx.step`. */
  readonly maxStateBytes: number;
  /** The total size of one run's step results, writes and payloads. */
  readonly maxRunBytes: number;
  /** Questions that one run has open. */
  readonly maxQuestions: number;
  /** Timers, event waits and calls to agents that one run has open. */
  readonly maxWaits: number;
  /** Scheduled messages that wait in one thread. */
  readonly maxScheduledMessages: number;
  /** Nested `ctx.callAgent` calls in this runtime. */
  readonly maxCallDepth: number;
  /** One principal's keys and values in `ctx.memory`. */
  readonly maxMemoryBytes: number;
  /** The payload of one event. */
  readonly maxEventBytes: number;
  /** Events that no run has yet waited for. */
  readonly maxBufferedEvents: number;
  readonly maxBufferedEventBytes: number;
  /** How long such an event, and any event's idempotency key, is kept. */
  readonly maxEventAgeMs: number;
  /** Open runs in one thread. */
  readonly maxOpenRuns: number;
  /** Process crashes while one run executes, since it last waited. */
  readonly maxCrashes: number;
}

const DEFAULT_LIMITS: Limits = {
  maxRuns: 1000,
  maxSteps: DEFAULT_MAX_STEPS,
  maxOutputBytes: 64 * 2 ** 20,
  maxStateBytes: 64 * 2 ** 20,
  maxRunBytes: 512 * 2 ** 20,
  maxQuestions: 1000,
  maxWaits: 10_000,
  maxScheduledMessages: 1000,
  maxCallDepth: 8,
  maxMemoryBytes: 64 * 2 ** 20,
  maxEventBytes: 2 ** 20,
  maxBufferedEvents: 100_000,
  maxBufferedEventBytes: 256 * 2 ** 20,
  maxEventAgeMs: 7 * 86_400_000,
  maxOpenRuns: 10_000,
  maxCrashes: 5,
};

export function resolveLimits(overrides: Partial<Limits> = {}): Limits {
  const limits = { ...DEFAULT_LIMITS };
  for (const name of Object.keys(limits) as (keyof Limits)[]) {
    const limit = overrides[name] ?? limits[name];
    if (!(limit >= 1)) throw new GraphportError("invalid_input", `The limit ${name} must be 1 or more, not ${limit}.`);
    limits[name] = limit;
  }
  return limits;
}

export function createLimitError(quantity: string, name: keyof Limits, limits: Limits): GraphportError {
  return new GraphportError("limit_exceeded", `${quantity} is past the limit of ${limits[name]} (${name}).`);
}
