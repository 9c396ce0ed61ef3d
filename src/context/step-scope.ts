import { AsyncLocalStorage } from "node:async_hooks";
import { KEY_SEPARATOR } from "../core/program.ts";

interface KeyOwner {
  readonly hasUnscopedKeys?: boolean;
}

// All steps of a node share one `ctx`, so only the async context identifies the step that makes a call.
const stepContext = new AsyncLocalStorage<{ readonly task: object; readonly stepKey: string }>();

export function runInStep<T>(task: object, stepKey: string, effect: () => T): T {
  return stepContext.run({ task, stepKey }, effect);
}

/** Returns the scoped key of the step of `task` in whose effect the calling code runs. */
export function getCurrentStepKey(task: object): string | undefined {
  const step = stepContext.getStore();
  return step?.task === task ? step.stepKey : undefined;
}

/** Adds a ">" to each word of `key` that consists of them, so that a node's key never contains the separator. */
function escapeKey(key: string): string {
  return key.includes(">") ? key.replace(/(?<=^| )>+(?= |$)/g, "$&>") : key;
}

function toScopedKey(stepKey: string | undefined, key: string): string {
  return stepKey === undefined ? key : `${stepKey}${KEY_SEPARATOR}${key}`;
}

/** Returns the journal's key for `key`, as used by the calling code of `task`. */
export function toJournalKey(task: KeyOwner, key: string): string {
  return task.hasUnscopedKeys ? key : toScopedKey(getCurrentStepKey(task), escapeKey(key));
}

/** Returns the key of the step that encloses `scopedKey`. */
export function getParentKey(scopedKey: string): string | undefined {
  const index = scopedKey.lastIndexOf(KEY_SEPARATOR);
  return index < 0 ? undefined : scopedKey.slice(0, index);
}

/** A map by scoped key that also resolves a node's unscoped reference to a key of another step. */
export class ScopedKeyMap<Value> extends Map<string, Value> {
  /** For each unscoped key that was used inside a step, its scoped keys in order of first use. */
  #nestedKeys: Map<string, string[]> | undefined;

  override set(scopedKey: string, value: Value): this {
    const parentKey = getParentKey(scopedKey);
    if (parentKey !== undefined && !this.has(scopedKey)) {
      this.#nestedKeys ??= new Map();
      this.#nestedKeys.getOrInsert(scopedKey.slice(parentKey.length + KEY_SEPARATOR.length), []).push(scopedKey);
    }
    return super.set(scopedKey, value);
  }

  /** Finds `nodeKey` in the current step of `task`, or else in an enclosing step, or else in a step nested in it. */
  resolveKey(task: KeyOwner, nodeKey: string): string | undefined {
    if (task.hasUnscopedKeys) return this.has(nodeKey) ? nodeKey : undefined;
    const stepKey = getCurrentStepKey(task);
    const key = escapeKey(nodeKey);
    for (let scope = stepKey; scope !== undefined; scope = getParentKey(scope)) {
      if (this.has(toScopedKey(scope, key))) return toScopedKey(scope, key);
    }
    if (this.has(key)) return key;
    const prefix = toScopedKey(stepKey, "");
    return this.#nestedKeys?.get(key)?.findLast((nestedKey) => nestedKey.startsWith(prefix));
  }
}
