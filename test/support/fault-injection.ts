// Fault injection for stores.
import type { Commit, Store, StoreConnection } from "../../src/store/store.ts";

type AppendInterceptor = (commits: readonly Commit[], connection: StoreConnection) => Promise<boolean[]>;

const forwardAppend: AppendInterceptor = (commits, connection) => connection.append(commits);

/** Wraps `store` so that each `append` calls `interceptor` with the commits and the underlying connection. */
export function interceptAppends(store: Store, interceptor: AppendInterceptor): Store {
  return {
    async connect(options) {
      const connection = await store.connect(options);
      return Object.create(connection, {
        append: { value: (commits: readonly Commit[]) => interceptor(commits, connection) },
      });
    },
  };
}

/**
 * Wraps `store` to simulate a process crash. `kill` closes the underlying connection, so that other connections see
 * its owner as dead. After that, appends report success but write nothing, and change notifications are dropped.
 */
export function createCrashableStore(store: Store, interceptor = forwardAppend) {
  let connection: StoreConnection;
  const crashableStore = {
    isKilled: false,
    async kill() {
      if (crashableStore.isKilled) return;
      crashableStore.isKilled = true;
      await connection.close();
    },
    async connect(options) {
      connection = await store.connect({
        ...options,
        onChange(...change) {
          if (!crashableStore.isKilled) options.onChange(...change);
        },
      });
      return Object.create(connection, {
        isShared: { get: () => !crashableStore.isKilled && connection.isShared },
        append: {
          value: async (commits) =>
            crashableStore.isKilled ? commits.map(() => true) : interceptor(commits, connection),
        },
        updateWork: {
          value: async (...args) => (crashableStore.isKilled ? undefined : connection.updateWork(...args)),
        },
        listOrphanedThreads: { value: async () => (crashableStore.isKilled ? [] : connection.listOrphanedThreads()) },
        close: { value: () => crashableStore.kill() },
      });
    },
  };
  return crashableStore;
}
