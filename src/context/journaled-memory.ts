import type { Memory, MemoryEntry } from "../core/memory.ts";
import { cloneAsJson } from "../util/json.ts";

/** Runs `effect` as a step whose key is derived from `name`. */
export type UnkeyedStep = <T>(name: string, effect: () => Promise<T>) => Promise<T>;

/** Records each call to `memory` as a step. */
export function createJournaledMemory(memory: Memory, runStep: UnkeyedStep): Memory {
  return {
    get: (key) => runStep(`memory.get(${String(key)})`, () => memory.get(key)),
    async set(key, value) {
      // The copy is taken now, because the step starts later.
      const copy = cloneAsJson(value, "The value of ctx.memory.set");
      await runStep(`memory.set(${String(key)})`, () => memory.set(key, copy));
    },
    delete: (key) => runStep(`memory.delete(${String(key)})`, () => memory.delete(key)),
    list: <Value>(options: Parameters<Memory["list"]>[0]) =>
      runStep<MemoryEntry<Value>[]>(`memory.list(${JSON.stringify(options) ?? ""})`, () => memory.list(options)),
  };
}
