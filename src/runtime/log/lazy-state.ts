import { GraphportError } from "../../core/errors.ts";
import type { Program, State, Update } from "../../core/program.ts";
import { estimateJsonSize } from "../../util/json.ts";

/** A thread's state at one point of its log. Writes are merged on first use, so loading a long log merges only once. */
export class LazyState {
  /** An upper bound on the state's JSON size, provided that reducers add no data of their own. */
  readonly estimatedBytes: number;
  readonly #storedState: State | undefined;
  #mergedState: State | undefined;
  #previous: LazyState | undefined;
  #writes: readonly Update[] = [];

  /** A channel that `storedState` lacks has its initial value. */
  constructor(storedState?: State, estimatedBytes: number = storedState ? estimateJsonSize(storedState) : 0) {
    this.#storedState = storedState;
    this.estimatedBytes = estimatedBytes;
  }

  withWrites(writes: readonly Update[]): LazyState {
    if (writes.length === 0) return this;
    const next = new LazyState(undefined, this.estimatedBytes + estimateJsonSize(writes));
    next.#previous = this;
    next.#writes = writes;
    return next;
  }

  /** Returns the latest state that is known without a program, and the writes after it. */
  getStoredForm(): { readonly base: State | undefined; readonly writes: readonly Update[] } {
    const unmergedWrites: (readonly Update[])[] = [];
    let base: LazyState = this;
    for (; base.#previous; base = base.#previous) unmergedWrites.push(base.#writes);
    const writes = unmergedWrites.length > 1 ? unmergedWrites.reverse().flat() : this.#writes;
    return { base: base.#mergedState ?? base.#storedState, writes };
  }

  resolve(program: Program): State {
    if (this.#mergedState) return this.#mergedState;
    const { base, writes } = this.getStoredForm();
    try {
      const baseState = { ...program.createInitialState(), ...base };
      this.#mergedState = program.merge(baseState, writes);
    } catch (cause) {
      const message = "The thread's stored writes no longer fit the graph's channels.";
      throw new GraphportError("graph_changed", message, { cause });
    }
    this.#previous = undefined;
    this.#writes = [];
    return this.#mergedState;
  }
}
