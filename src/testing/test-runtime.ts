import type { Agent } from "../core/agent.ts";
import { LOCAL_PRINCIPAL } from "../core/context.ts";
import type { DueTime } from "../core/duration.ts";
import { GraphportError } from "../core/errors.ts";
import { defaultLogger, type Logger } from "../core/logger.ts";
import type { Runtime, RuntimeOptions } from "../runtime/index.ts";
import { memoryStore } from "../store/memory/index.ts";
import { describeType } from "../util/json.ts";
import { createForwarder, createRunHandle, createThreadHandle } from "./handles.ts";
import { Simulation } from "./simulation.ts";

/** It is below the 5 s after which vitest and jest fail a test with a less specific error. */
const DEFAULT_TIMEOUT_MS = 3000;

export interface TestRuntimeOptions extends Partial<Omit<RuntimeOptions, "clock" | "dispatcher" | "resume">> {
  /** The time at which the clock starts. Default: the current time. */
  readonly now?: number | string | Date | { readonly epochMilliseconds: number };
  /** How long, in real time, a wait may last without progress before it rejects. Default: 3 s. */
  readonly timeoutMs?: number;
}

interface TestControls {
  /** The virtual time, in milliseconds since the Unix epoch. Only `advanceTime` changes it. */
  readonly now: number;
  /** The exceptions that were logged, oldest first. A run's `failure` omits their text, as it does in production. */
  readonly errors: readonly unknown[];
  /** Advances the clock by a duration or to a time, processes the work due until then, and waits until idle. */
  advanceTime(duration: DueTime): Promise<void>;
  /** Resolves once nothing more can happen without time or input. */
  waitUntilIdle(): Promise<void>;
  /** Crashes, and starts again on the same store, with `agent` if it is given. Existing handles remain valid. */
  restart(agent?: Agent): Promise<void>;
}

export type TestRuntime = Runtime & TestControls;

/** Runs `agent` on a virtual clock, in memory by default. The result can be used immediately, or awaited. */
export function createTestRuntime(agent: Agent, options: TestRuntimeOptions = {}): TestRuntime & Promise<TestRuntime> {
  const { now = Date.now(), timeoutMs = DEFAULT_TIMEOUT_MS, logger = defaultLogger, ...runtimeOptions } = options;
  const { store = memoryStore({ maxBytes: Infinity }) } = options;
  assertAgent(agent, "createTestRuntime");
  if (!(timeoutMs > 0)) throw new GraphportError("invalid_input", `timeoutMs must be above 0, not ${timeoutMs}.`);
  const errors: unknown[] = [];
  const simulation = new Simulation(agent, {
    runtimeOptions: { ...runtimeOptions, store, logger: createRecordingLogger(logger, errors) },
    now: parseStartTime(now),
    timeoutMs,
  });
  const runtime = createRuntimeHandle(simulation, errors);
  const opened = simulation.ready.then(() => runtime);
  // Without `await`, the first call reports the error instead.
  opened.catch(() => {});
  const promiseMethods: Pick<Promise<TestRuntime>, "then" | "catch" | "finally"> = {
    // biome-ignore lint/suspicious/noThenProperty: awaiting it resolves to `runtime`, which has no `then`
    then: opened.then.bind(opened),
    catch: opened.catch.bind(opened),
    finally: opened.finally.bind(opened),
  };
  return createForwarder(promiseMethods, () => runtime) as TestRuntime & Promise<TestRuntime>;
}

function createRuntimeHandle(simulation: Simulation, errors: readonly unknown[]): TestRuntime {
  const getRuntime = (): Runtime | undefined => (simulation.isStarting ? undefined : simulation.process.runtime);
  const getReady = (): Promise<unknown> => simulation.ready;
  const current = createForwarder<Runtime, object>({}, getRuntime, getReady);

  /** Lets runs reach their waits before `action`, and react to it afterwards. */
  async function runWhileIdle<T>(action: () => Promise<T>): Promise<T> {
    await simulation.waitUntilIdleOrBlocked();
    const result = await action();
    await simulation.waitUntilIdleOrBlocked();
    return result;
  }

  const overrides: Partial<Runtime> & TestControls = {
    errors,
    get now() {
      return simulation.now;
    },
    get agent() {
      return simulation.agent;
    },
    advanceTime: (duration) => simulation.advanceTime(duration),
    waitUntilIdle: () => simulation.waitUntilIdle(),
    async restart(agent = simulation.agent) {
      assertAgent(agent, "restart");
      if (agent.name !== simulation.agent.name) {
        const message = `restart takes an agent named "${simulation.agent.name}", which owns the stored threads, not "${agent.name}".`;
        throw new GraphportError("invalid_input", message);
      }
      await simulation.restart(agent);
    },
    thread: (options = {}) => createThreadHandle(simulation, options),
    async run(id, principal = LOCAL_PRINCIPAL) {
      const run = await current.run(id, principal);
      return run && createRunHandle(simulation, run, principal);
    },
    async findRunByKey(idempotencyKey, scope) {
      const run = await current.findRunByKey(idempotencyKey, scope);
      return run && createRunHandle(simulation, run, scope?.principal ?? LOCAL_PRINCIPAL);
    },
    sendEvent: (...args) => runWhileIdle(() => current.sendEvent(...args)),
    answerApproval: (...args) => runWhileIdle(() => current.answerApproval(...args)),
    async approvals(...args) {
      await simulation.waitUntilIdleOrBlocked();
      return current.approvals(...args);
    },
    close: ({ graceMs = 0 } = {}) => simulation.close(graceMs),
    [Symbol.asyncDispose]: () => simulation.close(0),
  };
  return createForwarder(overrides, getRuntime, getReady);
}

function assertAgent(agent: Agent, functionName: string): void {
  if (typeof agent?.name === "string" && agent.program) return;
  throw new GraphportError("invalid_input", `${functionName} takes the result of agent(), not ${describeType(agent)}.`);
}

function parseStartTime(now: NonNullable<TestRuntimeOptions["now"]>): number {
  const time = new Date(typeof now === "object" && "epochMilliseconds" in now ? now.epochMilliseconds : now).getTime();
  if (time >= 0) return time;
  throw new GraphportError("invalid_input", `Invalid time "${now}" for \`now\`: expected one in 1970 or later.`);
}

function createRecordingLogger(logger: Logger, errors: unknown[]): Logger {
  const createLogMethod =
    (level: keyof Logger): Logger["error"] =>
    (fields, message) => {
      if ((level === "warn" || level === "error") && fields?.err !== undefined) errors.push(fields.err);
      logger[level](fields, message);
    };
  return {
    debug: createLogMethod("debug"),
    info: createLogMethod("info"),
    warn: createLogMethod("warn"),
    error: createLogMethod("error"),
  };
}
