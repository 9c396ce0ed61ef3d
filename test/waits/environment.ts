import { expect, onTestFinished } from "vitest";
import { GraphportError, type Store } from "../../src/index.ts";
import { createRecordingLogger, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";

export const SECOND_MS = 1000;
export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;
export const START_TIME = Date.UTC(2030, 0, 1);

/** Opens runtimes that share one store, one logger and one clock. */
export function createEnvironment(store: Store, defaultAgent) {
  const environment = {
    store,
    now: START_TIME,
    logger: createRecordingLogger(),

    open({ agent = defaultAgent, ...options } = {}) {
      return openRuntime(agent, { store, logger: environment.logger, clock: () => environment.now, ...options });
    },

    /** Advances the clock, and lets each of `runtimes` handle the work that is then due. */
    async advanceTime(durationMs: number, ...runtimes) {
      environment.now += durationMs;
      await Promise.all(runtimes.map((runtime) => runtime.processDueWork()));
    },

    /** Opens a store connection like that of another process. */
    async connect(agent = "test") {
      const connection = await store.connect({ agent, logger: environment.logger, onChange() {} });
      onTestFinished(() => connection.close());
      return connection;
    },

    /** Leases the `limit` earliest due items and never handles them, like a process that crashes after a claim. */
    async abandonDueItems(limit: number, agent?: string) {
      const connection = await environment.connect(agent);
      const { items } = await connection.claimWork({ now: environment.now, leaseMs: 3000, limit, ownedOnly: false });
      expect(items).toHaveLength(limit);
    },

    async listWorkItems({ threadId }, principal = "local") {
      return (await environment.connect()).listWorkItems({ thread: { principal, threadId } });
    },

    /** Asserts that `run` completes with `text`, and that it leaves no work item. */
    async expectCompleted(run, text: string) {
      await waitUntil(() => ["completed", "failed", "cancelled"].includes(run.status));
      expect(run.view().failure).toBeUndefined();
      expect(run.view()).toMatchObject({ status: "completed", text });
      expect(await environment.listWorkItems(run)).toEqual([]);
    },
  };
  return environment;
}

export async function waitForStatus(run, status: string) {
  await expect.poll(() => run.status, { timeout: 30_000, interval: 5 }).toBe(status);
  return run;
}

/** Sends `text` to a new thread, and resolves to the run once it has `status`. */
export async function startWaitingRun(runtime, status = "suspended", text = "go") {
  return waitForStatus(await runtime.thread().send(text), status);
}

/** Wraps `store`. Each call of its `failingMethod` rejects as it does when a database is unreachable. */
export function createUnreliableStore(store: Store) {
  const unreliableStore = {
    failingMethod: undefined as string | undefined,
    rejectionCount: 0,
    async connect(options) {
      return new Proxy(await store.connect(options), {
        get(connection, name: string) {
          const member = connection[name];
          if (name !== unreliableStore.failingMethod) return member?.bind?.(connection) ?? member;
          return async () => {
            unreliableStore.rejectionCount++;
            throw new GraphportError("unavailable", "The store is unreachable.");
          };
        },
      });
    },
  };
  return unreliableStore;
}
