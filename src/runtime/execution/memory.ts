import { GraphportError } from "../../core/errors.ts";
import { createLimitError, type Limits } from "../../core/limits.ts";
import type { Memory, MemoryEntry, MemoryListOptions } from "../../core/memory.ts";
import { cloneAsJson, describeType, isPlainObject } from "../../util/json.ts";
import { KeyedMutex } from "../../util/keyed-mutex.ts";
import type { ThreadLogDependencies } from "../log/thread-log.ts";

const MAX_KEY_LENGTH = 1024;
const MAX_LIST_SIZE = 1000;

interface MemoryOwner {
  readonly principal: string;
  /** The name of a called agent, or "" for the runtime's own agent. */
  readonly scope: string;
}

interface MemoryDependencies {
  readonly store: ThreadLogDependencies["store"];
  readonly limits: Limits;
  readonly retryDuringOutage: <T>(storeCall: () => Promise<T>) => Promise<T>;
}

/** The memory of one agent and principal, in the store. Calls with the same key take effect in call order. */
export class StoredMemory implements Memory {
  readonly #dependencies: MemoryDependencies;
  readonly #owner: MemoryOwner;
  readonly #keyLocks = new KeyedMutex();

  constructor(dependencies: MemoryDependencies, owner: MemoryOwner) {
    this.#dependencies = dependencies;
    this.#owner = owner;
  }

  async get<Value>(key: string): Promise<Value | undefined> {
    const text = await this.#accessEntry(key, (entry) => this.#dependencies.store.readMemory(entry));
    return text === undefined ? undefined : JSON.parse(text);
  }

  async set(key: string, value: unknown): Promise<void> {
    await this.#writeEntry(key, JSON.stringify(cloneAsJson(value, `The value of the memory key "${key}"`)));
  }

  delete(key: string): Promise<void> {
    return this.#writeEntry(key, undefined);
  }

  async list<Value>(options: string | MemoryListOptions = {}): Promise<MemoryEntry<Value>[]> {
    if (typeof options !== "string" && !isPlainObject(options as unknown)) {
      const message = `memory.list takes a prefix or { prefix, after, limit }, not ${describeType(options)}.`;
      throw new GraphportError("invalid_input", message);
    }
    const { store, retryDuringOutage } = this.#dependencies;
    const { prefix = "", after, limit = MAX_LIST_SIZE } = typeof options === "string" ? { prefix: options } : options;
    if (prefix !== "") validateKey(prefix, "prefix");
    if (after !== undefined) validateKey(after, "after");
    if (!Number.isInteger(limit) || limit < 1 || limit > MAX_LIST_SIZE) {
      throw new GraphportError(
        "invalid_input",
        `The limit of memory.list must be 1 to ${MAX_LIST_SIZE}, not ${limit}.`,
      );
    }
    const entries = await retryDuringOutage(() => store.listMemory({ ...this.#owner, prefix, after, limit }));
    return entries.map(({ key, value }) => ({ key, value: JSON.parse(value) }));
  }

  async #writeEntry(key: string, text: string | undefined): Promise<void> {
    const { store, limits } = this.#dependencies;
    const maxBytes = limits.maxMemoryBytes;
    if (await this.#accessEntry(key, (entry) => store.writeMemory(entry, text, { maxBytes }))) return;
    throw createLimitError(`With the key "${key}", the principal's memory, in bytes,`, "maxMemoryBytes", limits);
  }

  #accessEntry<T>(key: string, storeCall: (entry: MemoryOwner & { readonly key: string }) => Promise<T>): Promise<T> {
    const entry = { ...this.#owner, key: validateKey(key, "key") };
    return this.#keyLocks.runExclusive(key, () => this.#dependencies.retryDuringOutage(() => storeCall(entry)));
  }
}

function validateKey(key: unknown, name: string): string {
  const isValid = typeof key === "string" && key.length <= MAX_KEY_LENGTH && /^[^\0\p{Cs}]+$/u.test(key);
  if (isValid) return key;
  const actual = typeof key === "string" ? `one of ${key.length} characters` : describeType(key);
  const message = `A memory ${name} must be well-formed text of 1 to ${MAX_KEY_LENGTH} characters with no NUL, not ${actual}.`;
  throw new GraphportError("invalid_input", message);
}
