import type { Json } from "../util/json.ts";

export interface MemoryEntry<Value = Json> {
  readonly key: string;
  readonly value: Value;
}

export interface MemoryListOptions {
  readonly prefix?: string;
  /** The last key of the previous page. */
  readonly after?: string;
  /** Default: 1,000, which is also the maximum. */
  readonly limit?: number;
}

/** JSON values by key, which belong to one agent and one principal and outlive any thread. */
export interface Memory {
  get<Value = Json>(key: string): Promise<Value | undefined>;
  set(key: string, value: unknown): Promise<void>;
  delete(key: string): Promise<void>;
  /** Resolves to entries in key order. A string is a `prefix`. */
  list<Value = Json>(options?: string | MemoryListOptions): Promise<MemoryEntry<Value>[]>;
}
