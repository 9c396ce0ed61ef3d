import type { Agent } from "../core/agent.ts";
import { type DueTime, resolveDueTime } from "../core/duration.ts";
import { GraphportError } from "../core/errors.ts";
import type { RuntimeOptions } from "../runtime/index.ts";
import { KeyedMutex } from "../util/keyed-mutex.ts";
import { getRealMonotonicTime, sleep } from "../util/timers.ts";
import { SimulatedProcess } from "./simulated-process.ts";

/** How long an implicit wait tolerates a step that makes no progress. A test may be blocking that step on purpose. */
const IMPLICIT_WAIT_MS = 100;

/** Runs that commit continuously, and never wait, time out after this multiple of the timeout. */
const BUSY_TIMEOUT_FACTOR = 10;

export interface SimulationOptions {
  readonly runtimeOptions: RuntimeOptions;
  readonly now: number;
  readonly timeoutMs: number;
}

/** A virtual clock, and the succession of processes that run one agent on one store. */
export class Simulation {
  now: number;
  agent: Agent;
  /** The latest process that started. It is absent until `ready` first resolves. */
  process!: SimulatedProcess;
  /** Resolves once the latest start or restart is complete. */
  ready: Promise<SimulatedProcess>;
  isStarting = true;
  readonly timeoutMs: number;
  /** Each is awaited during a restart, once the new process has started. */
  readonly restartListeners: ((process: SimulatedProcess) => Promise<void>)[] = [];
  readonly #runtimeOptions: RuntimeOptions;
  readonly #clockLock = new KeyedMutex();
  #isClosed = false;

  constructor(agent: Agent, { runtimeOptions, now, timeoutMs }: SimulationOptions) {
    this.agent = agent;
    this.now = now;
    this.timeoutMs = timeoutMs;
    this.#runtimeOptions = { ...runtimeOptions, clock: () => this.now };
    this.ready = this.#startProcess(agent);
  }

  async waitUntilIdle(): Promise<void> {
    this.#assertOpen();
    if (!(await this.#tryWaitUntilIdle(this.timeoutMs))) throw await this.#createTimeoutError();
  }

  /** Like `waitUntilIdle`, but resolves if a step is blocked. */
  async waitUntilIdleOrBlocked(): Promise<void> {
    await this.#tryWaitUntilIdle(IMPLICIT_WAIT_MS);
  }

  advanceTime(duration: DueTime): Promise<void> {
    return this.#clockLock.runExclusive("", async () => {
      const endTime = resolveDueTime(this.now, duration, "advanceTime");
      for (;;) {
        this.#assertOpen();
        const isIdle = await this.#tryWaitUntilIdle(this.timeoutMs);
        if (!isIdle) {
          // A step that hangs may be racing a timer of its run.
          const dueAt = await this.process.getNextDueAtOfWorkingRuns();
          if (dueAt <= this.now || dueAt > endTime) throw await this.#createTimeoutError();
        }
        if (this.now === endTime) return;
        this.now = Math.max(this.now, Math.min(this.process.nextDueAt ?? Infinity, endTime));
      }
    });
  }

  async restart(agent: Agent): Promise<void> {
    this.#assertOpen();
    // The crash comes at a reproducible point: where each run waits, or is inside a step that awaits I/O.
    if (!this.process?.hasCrashed) await this.#tryWaitUntilIdle(0);
    const replaceProcess = async (): Promise<SimulatedProcess> => {
      this.isStarting = true;
      await this.process.crash();
      return this.#startProcess(agent);
    };
    this.ready = this.ready.then(replaceProcess, replaceProcess);
    await this.waitUntilIdleOrBlocked();
  }

  async close(graceMs: number): Promise<void> {
    this.#isClosed = true;
    await Promise.allSettled([this.ready]);
    await this.process?.runtime.close({ graceMs });
  }

  async #startProcess(agent: Agent): Promise<SimulatedProcess> {
    const process = await SimulatedProcess.start(agent, this.#runtimeOptions);
    this.agent = agent;
    this.process = process;
    await Promise.all(this.restartListeners.map((listener) => listener(process)));
    this.isStarting = false;
    return process;
  }

  /** Resolves to `false` once runs have been working for `stallTimeoutMs` without a commit. */
  async #tryWaitUntilIdle(stallTimeoutMs: number): Promise<boolean> {
    const startTime = getRealMonotonicTime();
    while (getRealMonotonicTime() - startTime < this.timeoutMs * BUSY_TIMEOUT_FACTOR) {
      const process = await this.ready;
      if (this.#isClosed) return true;
      if (!(await process.observeQuietInterval()) || process.hasCrashed) continue;
      if (process.isIdle) return true;
      if (getRealMonotonicTime() - Math.max(startTime, process.lastCommitTime) >= stallTimeoutMs) return false;
      await sleep(1);
    }
    return false;
  }

  async #createTimeoutError(): Promise<GraphportError> {
    const runIds = (await this.process.listWorkingRuns()).map(({ id }) => `"${id}"`);
    const subject = runIds.length > 0 ? `The run ${runIds.join(", ")} is still working` : "Work is still in progress";
    const cause = "A step or node probably awaits a promise that never settles, or a timer other than ctx.sleep.";
    const message = `${subject} after ${this.timeoutMs} ms of real time (timeoutMs of createTestRuntime). ${cause}`;
    return new GraphportError("timeout", message);
  }

  #assertOpen(): void {
    if (this.#isClosed) throw new GraphportError("unavailable", "The test runtime is closed.");
  }
}
