import type { ThreadKey } from "./store.ts";

/** A map keyed by principal and thread id. Nested maps avoid building and hashing a combined key on every lookup. */
export class ThreadMap<Value> {
  readonly #valuesByPrincipal = new Map<string, Map<string, Value>>();

  get({ principal, threadId }: ThreadKey): Value | undefined {
    return this.#valuesByPrincipal.get(principal)?.get(threadId);
  }

  set({ principal, threadId }: ThreadKey, value: Value): void {
    this.#valuesByPrincipal.getOrInsertComputed(principal, () => new Map()).set(threadId, value);
  }

  delete({ principal, threadId }: ThreadKey): void {
    const values = this.#valuesByPrincipal.get(principal);
    if (!values) return;
    values.delete(threadId);
    if (values.size === 0) this.#valuesByPrincipal.delete(principal);
  }

  values(): Value[] {
    return [...this.#valuesByPrincipal.values()].flatMap((values) => [...values.values()]);
  }
}
