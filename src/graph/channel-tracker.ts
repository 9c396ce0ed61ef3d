import { inspect } from "node:util";
import { GraphportError } from "../core/errors.ts";
import type { ChannelAccess, State, Update } from "../core/program.ts";
import type { ChannelSchema } from "./schema.ts";

const VIEW_SOURCE = Symbol("source");

interface StateView {
  readonly [VIEW_SOURCE]: { readonly state: State; readonly access: ChannelAccess };
}

/** By channel name. Views with the same getters share a hidden class, which makes them much cheaper to create. */
const readDescriptors = new Map<string, PropertyDescriptor>();

/** Without this, `console.log(state)` would print "[Getter]". */
const INSPECT_DESCRIPTOR: PropertyDescriptor = {
  value(this: StateView): State {
    return this[VIEW_SOURCE].state;
  },
};

/** Detects, for one graph or subgraph of a run, a write that would overwrite the update of another run. */
export class ChannelTracker {
  readonly #access: ChannelAccess;
  readonly #rootSchema: ChannelSchema;
  /** The schemas of the enclosing subgraphs and of this one. A write reaches the thread if all declare its channel. */
  readonly #subgraphSchemas: readonly ChannelSchema[];
  /** The `value` channels that still hold the thread's value, and whose read is not yet recorded. */
  #inheritedNames: readonly string[];
  /** For a subgraph: by channel, one of its writes so far. They reach the thread only when the root graph commits. */
  readonly #pendingUpdate: Record<string, unknown> = {};
  #parent: ChannelTracker | undefined;
  #cachedView: { readonly state: State; readonly view: State } | undefined;

  constructor(access: ChannelAccess, rootSchema: ChannelSchema, subgraphSchemas: readonly ChannelSchema[] = []) {
    this.#access = access;
    this.#rootSchema = rootSchema;
    this.#subgraphSchemas = subgraphSchemas;
    this.#inheritedNames = rootSchema.exclusiveNames;
  }

  get isRoot(): boolean {
    return this.#subgraphSchemas.length === 0;
  }

  createChild(schema: ChannelSchema): ChannelTracker {
    const child = new ChannelTracker(this.#access, this.#rootSchema, [...this.#subgraphSchemas, schema]);
    child.#inheritedNames = this.#inheritedNames.filter((name) => schema.channels.has(name));
    child.#parent = this;
    return child;
  }

  /** Returns `state` as user code receives it: reading an inherited channel is recorded. */
  getView(state: State): State {
    if (this.#inheritedNames.length === 0) return state;
    if (this.#cachedView?.state !== state) this.#cachedView = { state, view: this.#createView(state) };
    return this.#cachedView.view;
  }

  /** After `writes`, their channels hold the run's own values. */
  recordWrites(writes: readonly Update[]): void {
    if (this.#inheritedNames.length === 0) return;
    const { exclusiveNames } = this.#subgraphSchemas.at(-1) ?? this.#rootSchema;
    this.#inheritedNames = this.#inheritedNames.filter(
      (name) => !exclusiveNames.includes(name) || !writes.some((update) => Object.hasOwn(update, name)),
    );
  }

  /** Throws if `writes`, or an earlier write of this or an enclosing subgraph, would discard another run's update. */
  checkWrites(writes: readonly Update[]): void {
    if (!this.#parent) {
      this.#assertNoLostUpdate(writes);
      return;
    }
    this.#assertNoLostUpdate([this.#pendingUpdate, ...writes]);
    this.#parent.checkWrites([]);
    // A `{ replace }` takes precedence over an array of messages.
    for (const [name, update] of writes.flatMap(Object.entries)) {
      if (!Array.isArray(update) || this.#pendingUpdate[name] === undefined) this.#pendingUpdate[name] = update;
    }
  }

  #assertNoLostUpdate(writes: readonly Update[]): void {
    const { staleChannels, readChannels } = this.#access;
    for (const name of staleChannels) {
      const channel = this.#rootSchema.channels.get(name);
      if (!channel || !this.#subgraphSchemas.every(({ channels }) => channels.has(name))) continue;
      const updates = writes.map((update) => update[name]).filter((update) => update !== undefined);
      if (channel.exclusive && readChannels.has(name) && updates.length > 0) {
        throw createLostUpdateError(name, "a value computed from the earlier one", "Use reducer() to combine updates.");
      }
      if (channel.kind === "messages" && !updates.every(Array.isArray)) {
        const remedy = "Replace the history before the run pauses, replace messages by id, or use reducer().";
        throw createLostUpdateError(name, "{ replace }", remedy);
      }
    }
  }

  /** Enumerable getters, unlike a proxy, work with `structuredClone`. */
  #createView(state: State): State {
    const access = this.#access;
    this.#inheritedNames = this.#inheritedNames.filter((name) => !access.readChannels.has(name));
    if (this.#inheritedNames.length === 0) return state;
    const view = {};
    for (const name in state) {
      const descriptor = this.#inheritedNames.includes(name)
        ? readDescriptors.getOrInsertComputed(name, createReadDescriptor)
        : { value: state[name], enumerable: true };
      Object.defineProperty(view, name, descriptor);
    }
    Object.defineProperty(view, VIEW_SOURCE, { value: { state, access } });
    return Object.freeze(Object.defineProperty(view, inspect.custom, INSPECT_DESCRIPTOR));
  }
}

function createReadDescriptor(name: string): PropertyDescriptor {
  return {
    enumerable: true,
    get(this: StateView): unknown {
      const { state, access } = this[VIEW_SOURCE];
      access.recordRead(name);
      return state[name];
    },
  };
}

function createLostUpdateError(channelName: string, update: string, remedy: string): GraphportError {
  const cause = `Another run changed the channel "${channelName}" while this run was paused`;
  return new GraphportError("invalid_state", `${cause}, and writing ${update} would discard that change. ${remedy}`);
}
