// The types in this file are a storage format: their property names must not change.
import type { Checkpoint, CheckpointMetadata } from "@langchain/langgraph";
import { isPlainObject, type Json, type JsonObject } from "../util/json.ts";
import { applyPatch, createPatch, type Patch } from "./patch.ts";

/** One pending write of a task that has finished or has been interrupted. */
export type StoredWrite = {
  /** LangGraph's task id. */
  readonly task: string;
  /** LangGraph's task path, which orders the writes of different tasks. */
  readonly path: string;
  readonly index: number;
  /** `{ [channelName]: value }`, so that the value can be stored as a patch against that channel. */
  readonly to: JsonObject;
};

/** A checkpoint, encoded as JSON. */
export type StoredCheckpoint = {
  /** It has an `id`, so a patch replaces it whole and never mixes the channel versions of two runs. */
  readonly head: Omit<Checkpoint, "channel_values"> & { readonly parent?: string; readonly metadata: Json };
  readonly values: JsonObject;
  readonly writes: readonly StoredWrite[];
};

/** The latest checkpoint of one graph or subgraph. `earlier` has the ancestors that it needs, by id, oldest first. */
export type CheckpointChain = StoredCheckpoint & { readonly earlier?: Readonly<Record<string, StoredCheckpoint>> };

/** All the checkpoints of a thread, by the result of `toChainKey`. */
export type CheckpointChains = Readonly<Record<string, CheckpointChain>>;

/** `threadId` is "" for the run's own thread, so that a fork, which has a new id, finds the same checkpoints. */
export function toChainKey(threadId: string, namespace: string): string {
  return `${encodeURIComponent(threadId)}/${namespace}`;
}

export function parseChainKey(key: string): { threadId: string; namespace: string } {
  const slashIndex = key.indexOf("/");
  return { threadId: decodeURIComponent(key.slice(0, slashIndex)), namespace: key.slice(slashIndex + 1) };
}

/** Returns the node names in a checkpoint namespace, such as "outer|inner", without task ids and call numbers. */
export function toNodePath(namespace: string): string {
  return namespace.replace(/:[^|]*|\|\d+(?=\||$)/g, "");
}

export const ROOT_CHAIN_KEY = toChainKey("", "");

/** The channel that holds the Sends of the next super-step: `TASKS` in @langchain/langgraph-checkpoint. */
export const SENDS_CHANNEL = "__pregel_tasks";

/** The channel that holds the value which an `entrypoint` saved. */
export const PREVIOUS_CHANNEL = "__previous__";

/** With a node's name appended: the channel that schedules that node. */
export const TRIGGER_PREFIX = "branch:to:";

/** Whether the channel `name` holds the graph's state, rather than LangGraph's scheduling data. */
export function isDataChannel(name: string): boolean {
  return name === PREVIOUS_CHANNEL || !/^(__|branch:to:|join:)/.test(name);
}

export function getRootChannelValues(chains: CheckpointChains): JsonObject {
  return chains[ROOT_CHAIN_KEY]?.values ?? {};
}

/**
 * Returns the patches that turn `before` into `after`, in order. If there are new Sends, the other root channels are
 * patched first, so that each Send's copy of the state is stored as a reference to their new values.
 */
export function diffChains(before: CheckpointChains, after: CheckpointChains): Patch[] {
  const { [SENDS_CHANNEL]: sends, ...values } = getRootChannelValues(after);
  const hasNewSends = Array.isArray(sends) && sends.length > 0 && sends !== getRootChannelValues(before)[SENDS_CHANNEL];
  const intermediate = hasNewSends
    ? ({ ...before, [ROOT_CHAIN_KEY]: { ...before[ROOT_CHAIN_KEY], values } } as CheckpointChains)
    : before;
  const patches = [createChainsPatch(before, intermediate), createChainsPatch(intermediate, after)];
  return patches.filter((patch) => patch !== undefined);
}

function createChainsPatch(before: CheckpointChains, after: CheckpointChains): Patch | undefined {
  return createPatch(before as JsonObject, after as JsonObject, getRootChannelValues(before));
}

export function applyChainsPatch(chains: CheckpointChains, patch: Patch): CheckpointChains {
  return applyPatch(chains as JsonObject, patch, getRootChannelValues(chains)) as CheckpointChains;
}

/** Reduces `history`, oldest first, to its last checkpoint and the earlier data that its DeltaChannels replay. */
export function compactHistory(history: readonly StoredCheckpoint[]): CheckpointChain {
  const latest = history.at(-1) as StoredCheckpoint;
  const deltaCounters = getMetadata(latest).counters_since_delta_snapshot ?? {};
  const replayDepth = Math.max(0, ...Object.values(deltaCounters).map(([, stepCount]) => stepCount));
  if (replayDepth === 0) {
    const { parent: _parent, ...head } = latest.head;
    return { ...latest, head };
  }
  const isDeltaChannel = (name: string): boolean => Object.hasOwn(deltaCounters, name);
  const ancestors = history.slice(-1 - replayDepth, -1).map((ancestor) => filterChannels(ancestor, isDeltaChannel));
  return { ...latest, earlier: Object.fromEntries(ancestors.map((ancestor) => [ancestor.head.id, ancestor])) };
}

/** Returns `checkpoint` itself if nothing is removed, which lets `createPatch` skip it by identity. */
function filterChannels(checkpoint: StoredCheckpoint, shouldKeep: (name: string) => boolean): StoredCheckpoint {
  const values = Object.entries(checkpoint.values).filter(([name]) => shouldKeep(name));
  const writes = checkpoint.writes.filter(({ to }) => Object.keys(to).some(shouldKeep));
  const isUnchanged =
    values.length === Object.keys(checkpoint.values).length && writes.length === checkpoint.writes.length;
  return isUnchanged ? checkpoint : { head: checkpoint.head, values: Object.fromEntries(values), writes };
}

/** Whether the chain `key` belongs to a subgraph task whose parent graph has since moved to a later checkpoint. */
export function isChainObsolete(key: string, chains: CheckpointChains): boolean {
  const { threadId, namespace } = parseChainKey(key);
  // A per-task namespace has the form "node:taskId". With `checkpointer: true`, it has no task id and persists.
  if (!namespace.includes(":")) return false;
  return Object.entries(getMetadata(chains[key] as CheckpointChain).parents).some(([parentNamespace, checkpointId]) => {
    const parent = chains[toChainKey(threadId, parentNamespace)] ?? chains[toChainKey("", parentNamespace)];
    return parent?.head.id !== checkpointId;
  });
}

/** Removes the chains of subgraph tasks. A new turn resumes none, and those of other runs may be incomplete. */
export function removeTaskChains(chains: CheckpointChains): CheckpointChains {
  return Object.fromEntries(Object.entries(chains).filter(([key]) => !parseChainKey(key).namespace.includes(":")));
}

/** Returns a copy of `value` in which `transform` has replaced the fields of each serialized message. */
export function mapMessages(value: Json | undefined, transform: (fields: JsonObject) => JsonObject): Json | undefined {
  if (Array.isArray(value)) return value.map((item) => mapMessages(item, transform) as Json);
  if (!isPlainObject(value)) return value;
  const object = value as JsonObject;
  if (object.lc !== 1) {
    return Object.fromEntries(Object.entries(object).map(([key, item]) => [key, mapMessages(item, transform)]));
  }
  return isPlainObject(object.kwargs) ? { ...object, kwargs: transform(object.kwargs as JsonObject) } : object;
}

function getMetadata({ head }: StoredCheckpoint): CheckpointMetadata {
  return head.metadata as unknown as CheckpointMetadata;
}
