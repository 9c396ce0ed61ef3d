import { isDeepStrictEqual } from "node:util";
import { GraphportError } from "../core/errors.ts";
import type { ChannelAccess } from "../core/program.ts";
import { isPlainObject, type Json, type JsonObject } from "../util/json.ts";
import { isDataChannel, PREVIOUS_CHANNEL } from "./checkpoints.ts";
import type { CompiledGraph } from "./graph-source.ts";
import { DELTA_CHANNELS, type Rebase, toRevisionKey } from "./hosted-state.ts";
import { toPlainJson } from "./json.ts";
import { createPatch, type Patch } from "./patch.ts";

/** Channels of LangChain's own middleware that a hook copies with the state, and on which no decision is lost. */
const UNCHECKED_CHANNELS = new Set([
  "jumpTo",
  "structuredResponse",
  "runModelCallCount",
  "runToolCallCount",
  "threadToolCallCount",
]);

/**
 * Prevents lost updates between the runs of one thread. A run that resumes still has the values from before its pause,
 * so its change to a channel that another run has changed meanwhile is either merged or rejected.
 */
export class ChannelTracker {
  readonly #access: ChannelAccess;
  readonly #channels: CompiledGraph["channels"];
  /** The root graph's values when the run started. */
  readonly #baseValues: JsonObject;
  readonly #trackedNames: readonly string[];

  constructor(access: ChannelAccess, { channels }: CompiledGraph, baseValues: JsonObject) {
    this.#access = access;
    this.#channels = channels;
    this.#baseValues = baseValues;
    this.#trackedNames = Object.keys(channels).filter(
      (name) => isDataChannel(name) && name !== "messages" && !UNCHECKED_CHANNELS.has(name),
    );
  }

  /** Records which channels a node of the root graph reads from `input`, unless this run wrote their `values`. */
  trackReads(input: unknown, values: JsonObject): void {
    if (!isPlainObject(input)) return;
    for (const name of this.#trackedNames) {
      if (this.#access.readChannels.has(name) || !isDeepStrictEqual(values[name], this.#baseValues[name])) continue;
      // The tool node of `createAgent` reads the state by other means.
      if ("lg_tool_call" in input) this.#access.recordRead(name);
      let value = input[name];
      // A channel that has no value is missing from the input, so its accessor is not enumerable.
      Reflect.defineProperty(input, name, {
        configurable: true,
        get: () => {
          this.#access.recordRead(name);
          return value;
        },
        set: (newValue) => {
          value = newValue;
          Reflect.defineProperty(input, name, { enumerable: true });
        },
      });
    }
  }

  /** Returns how to merge the change from `before` to `after` into the thread. Throws if it would lose an update. */
  planRebase(before: JsonObject, after: JsonObject): Rebase | undefined {
    if (this.#access.staleChannels.size === 0) return undefined;
    this.#assertNoStaleDeltaChannel();
    const rebase = { bases: {} as Record<string, Json>, overwrites: {} as Record<string, Json> };
    for (const [name, value] of Object.entries(after as Record<string, Json>)) {
      if (!this.#isStale(name) || isDeepStrictEqual(before[name], value)) continue;
      const { operator, value: defaultValue } = this.#channels[name] ?? {};
      const oldValue = before[name] ?? toPlainJson(defaultValue);
      if (name === "threadModelCallCount" || isSum(operator, value)) {
        rebase.bases[name] = oldValue ?? 0;
        continue;
      }
      const wasRead = name === "messages" || this.#wasRead(name, after);
      if (!wasRead && (!operator || replacesValue(operator, oldValue, value))) {
        rebase.overwrites[name] = value;
        continue;
      }
      const patch = createPatch(oldValue, value, {}) ?? { fields: {} };
      if (wasRead ? !isAdditive(patch) : "set" in patch || patch.clear) throw createConflictError(name);
      // The stored patch sets a channel's first value whole.
      if (before[name] === undefined) rebase.bases[name] = oldValue;
    }
    return rebase;
  }

  /** The history of a DeltaChannel is a chain of checkpoints, and two chains cannot be merged. */
  #assertNoStaleDeltaChannel(): void {
    if (!this.#isStale(DELTA_CHANNELS)) return;
    const name = Object.keys(this.#channels).find((key) => this.#channels[key]?.lc_graph_name === "DeltaChannel");
    if (name !== undefined) throw createConflictError(name);
  }

  /** An `entrypoint` saves its result by default. One that saves another value is assumed to read it. */
  #wasRead(name: string, values: JsonObject): boolean {
    if (name === PREVIOUS_CHANNEL) return !isDeepStrictEqual(values[name], values.__end__);
    return this.#access.readChannels.has(name);
  }

  #isStale(name: string): boolean {
    return this.#access.staleChannels.has(toRevisionKey(name));
  }
}

type Reducer = CompiledGraph["channels"][string]["operator"];

function isSum(reducer: Reducer, value: Json): boolean {
  return typeof value === "number" && tryReduce(reducer, 2, 3) === 5;
}

/** Whether `reducer` ignores the current value. It gets samples, since it may mutate its arguments. */
function replacesValue(reducer: Reducer, oldValue: unknown, value: Json): boolean {
  if (Array.isArray(value)) return isDeepStrictEqual(tryReduce(reducer, ["a"], ["b"]), ["b"]);
  if (isPlainObject(value)) return isDeepStrictEqual(tryReduce(reducer, { a: 1 }, { b: 1 }), { b: 1 });
  return (
    tryReduce(reducer, oldValue, value) === value &&
    tryReduce(reducer, value, oldValue ?? value) === (oldValue ?? value)
  );
}

function tryReduce(reducer: Reducer, current: unknown, update: unknown): unknown {
  try {
    return reducer?.(current, update);
  } catch {
    return undefined;
  }
}

/** Whether `patch` only changes items by id or adds items and fields, so that it keeps those of another run. */
function isAdditive(patch: Patch): boolean {
  return patch.fields ? Object.values(patch.fields).every(isAdditive) : patch.append !== undefined && !patch.clear;
}

function createConflictError(name: string): GraphportError {
  return new GraphportError(
    "invalid_state",
    `Another run changed the channel "${name}" while this run was paused, so this run's update of it was not applied. ` +
      "Send the message again.",
  );
}
