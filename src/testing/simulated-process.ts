import type { Agent } from "../core/agent.ts";
import { type RunSummary, Runtime, type RuntimeOptions } from "../runtime/index.ts";
import { memoryStore } from "../store/memory/index.ts";
import type { ConnectOptions, Store, StoreConnection } from "../store/store.ts";
import { getRealMonotonicTime, yieldToEventLoop } from "../util/timers.ts";

/** The committer collects a transaction for up to four iterations, and an execution's idle check takes another. */
const QUIET_ITERATION_COUNT = 8;

/** Forwards to a store until it is disconnected, and counts the calls. It serves one connection. */
class CrashableStore implements Store {
  /** By `getRealMonotonicTime`. */
  lastAppendTime = 0;
  /** Excludes `claimWork`, which an idle runtime calls too. */
  completedCallCount = 0;
  pendingCallCount = 0;
  connection!: StoreConnection;
  readonly #store: Store;
  #options!: ConnectOptions;
  #isDisconnected = false;

  constructor(store: Store) {
    this.#store = store;
  }

  async connect(options: ConnectOptions): Promise<StoreConnection> {
    const connection = await this.#store.connect(options);
    this.#options = options;
    this.connection = connection;
    return new Proxy(connection, {
      get: (_target, name: keyof StoreConnection) =>
        typeof connection[name] === "function"
          ? (...args: unknown[]) => this.#callStoreMethod(name, args)
          : connection[name],
    });
  }

  /** The runtime then sees every thread as deleted, so it immediately abandons its executions and stops writing. */
  async disconnect(): Promise<void> {
    const { connection } = this;
    this.#isDisconnected = true;
    this.connection = await memoryStore().connect(this.#options);
    this.#options.onChange();
    await connection.close();
  }

  async #callStoreMethod(name: keyof StoreConnection, args: unknown[]): Promise<unknown> {
    if (name === "append") {
      if (this.#isDisconnected) return (args[0] as unknown[]).map(() => false);
      this.lastAppendTime = getRealMonotonicTime();
    }
    this.pendingCallCount++;
    try {
      return await Reflect.apply(this.connection[name] as () => unknown, this.connection, args);
    } finally {
      this.pendingCallCount--;
      if (name !== "claimWork") this.completedCallCount++;
    }
  }
}

/** One runtime, from its start to its crash. */
export class SimulatedProcess {
  readonly runtime: Runtime;
  /** When the next work item is due, if `isIdle`. */
  nextDueAt: number | undefined;
  hasCrashed = false;
  readonly #store: CrashableStore;
  #isProcessingWork = false;
  /** The store's `completedCallCount` before `nextDueAt` was read. */
  #callCountAtLastClaim = -1;

  private constructor(runtime: Runtime, store: CrashableStore) {
    this.runtime = runtime;
    this.#store = store;
  }

  static async start(agent: Agent, options: RuntimeOptions): Promise<SimulatedProcess> {
    const store = new CrashableStore(options.store);
    return new SimulatedProcess(await Runtime.open(agent, { ...options, store }), store);
  }

  /** When a run last made progress, by `getRealMonotonicTime`. */
  get lastCommitTime(): number {
    return this.#store.lastAppendTime;
  }

  /** Whether no run executes and no work item is being handled. It is valid directly after a quiet interval. */
  get isIdle(): boolean {
    const { working, waiting } = this.runtime.load;
    const { pendingCallCount, completedCallCount } = this.#store;
    const isWorkDone = !this.#isProcessingWork && this.#callCountAtLastClaim === completedCallCount;
    return working === 0 && waiting === 0 && pendingCallCount === 0 && isWorkDone;
  }

  /** Handles due work for a few event-loop iterations. Resolves to whether they passed without a read or a write. */
  async observeQuietInterval(): Promise<boolean> {
    const { completedCallCount } = this.#store;
    // A handler may wait for a remote agent, so it is not awaited.
    if (!this.#isProcessingWork) void this.#processDueWork();
    for (let iteration = 0; iteration < QUIET_ITERATION_COUNT; iteration++) await yieldToEventLoop();
    return this.#store.completedCallCount === completedCallCount;
  }

  async listWorkingRuns(): Promise<readonly RunSummary[]> {
    return (await this.runtime.runs({ status: "working", allPrincipals: true })).items;
  }

  /** Resolves to the earliest due time among the timers and deadlines of the runs that are working. */
  async getNextDueAtOfWorkingRuns(): Promise<number> {
    const dueTimes: number[] = [];
    for (const { id, principal, threadId } of await this.listWorkingRuns()) {
      const items = await this.#store.connection.listWorkItems({ thread: { principal, threadId } });
      dueTimes.push(...items.flatMap(({ runId, dueAt }) => (runId === id ? (dueAt ?? []) : [])));
    }
    return Math.min(...dueTimes);
  }

  async crash(): Promise<void> {
    this.hasCrashed = true;
    await this.#store.disconnect();
    await this.runtime.close({ graceMs: 0 });
  }

  async #processDueWork(): Promise<void> {
    this.#isProcessingWork = true;
    this.#callCountAtLastClaim = this.#store.completedCallCount;
    this.nextDueAt = await this.runtime.processDueWork();
    this.#isProcessingWork = false;
  }
}
