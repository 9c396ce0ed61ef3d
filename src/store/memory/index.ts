import type { Store } from "../store.ts";
import { createConnection } from "./connection.ts";
import { MemoryDatabase } from "./database.ts";

export interface MemoryStoreOptions {
  /** The size limit for finished threads. Above it, the least recently written are evicted. Default: 16 MiB. */
  readonly maxBytes?: number;
}

/**
 * Stores threads until the process exits. It never evicts long-term memory, nor a thread that is attached or has an open
 * run or scheduled work.
 */
export function memoryStore({ maxBytes = 16 * 2 ** 20 }: MemoryStoreOptions = {}): Store {
  const database = new MemoryDatabase(maxBytes);
  return { connect: async (options) => createConnection(database, options) };
}
