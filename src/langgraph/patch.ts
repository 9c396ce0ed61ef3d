import { isDeepStrictEqual } from "node:util";
import { isPlainObject, type Json, type JsonObject } from "../util/json.ts";

/**
 * The difference between two JSON values. It addresses fields by name and array items by id, never by index, so it
 * also applies to a value that a concurrent run has changed. It is stored: its property names must not change.
 */
export interface Patch {
  /** Replaces the whole value. */
  readonly set?: Json;
  /** The name of a channel whose value is patched instead of the old value. */
  readonly from?: string;
  /** For an object: the patch of each changed field. */
  readonly fields?: Readonly<Record<string, Patch>>;
  /** For an array: whether to remove all items first. */
  readonly clear?: true;
  /** For an array: items that replace those with the same ids. */
  readonly replace?: readonly Json[];
  /** For an array: one patch for each new item. Every array patch has this property, even if it is empty. */
  readonly append?: readonly Patch[];
  /** The field names or item ids to remove. */
  readonly remove?: readonly string[];
}

/** The removals and replacements that turn an old array into the first `retainedCount` items of a new array. */
interface ArrayEdit {
  retainedCount: number;
  readonly remove: string[];
  readonly replace: Json[];
}

/**
 * Returns `undefined` if `before` and `after` are equal. LangGraph copies state into subgraphs, Sends and pending
 * writes, so a new field with the name of one of `channels` is encoded as a patch against that channel's value.
 */
export function createPatch(before: Json | undefined, after: Json, channels: JsonObject): Patch | undefined {
  if (before === after) return undefined;
  if (Array.isArray(after)) return createArrayPatch(before, after, channels);
  if (isPatchableObject(after)) return createObjectPatch(before, after, channels);
  return isDeepStrictEqual(before, after) ? undefined : { set: after };
}

/** Returns the patched value without mutating `before`. */
export function applyPatch(before: Json | undefined, patch: Patch, channels: JsonObject): Json {
  const { set, from, fields, append, replace = [], remove = [] } = patch;
  if (set !== undefined) return set;
  const base = from === undefined ? before : getOwnProperty(channels, from);
  if (fields) {
    const entries = new Map(isPatchableObject(base) ? Object.entries(base) : []);
    for (const name of remove) entries.delete(name);
    for (const [name, fieldPatch] of Object.entries(fields)) {
      entries.set(name, applyPatch(entries.get(name), fieldPatch, channels));
    }
    return Object.fromEntries(entries);
  }
  if (!append) return base ?? null;
  let items: readonly Json[] = Array.isArray(base) && !patch.clear ? base : [];
  if (replace.length + remove.length > 0) {
    const removedIds = new Set<unknown>(remove);
    const replacementsById = new Map(replace.map((item) => [getItemId(item), item]));
    items = items
      .filter((item) => !removedIds.has(getItemId(item)))
      .map((item) => replacementsById.get(getItemId(item)) ?? item);
  }
  return items.concat(append.map((itemPatch) => applyPatch(undefined, itemPatch, channels)));
}

/** An object that has an `id`, or that is a serialized class instance (`lc`), is only ever replaced whole. */
function isPatchableObject(value: Json | undefined): value is JsonObject {
  return isPlainObject(value) && !("id" in value || "lc" in value);
}

function createObjectPatch(before: Json | undefined, after: JsonObject, channels: JsonObject): Patch | undefined {
  const oldObject = isPatchableObject(before) ? before : undefined;
  const fieldPatches = Object.entries(after as Record<string, Json>).flatMap(([name, value]): [string, Patch][] => {
    const oldValue = oldObject && getOwnProperty(oldObject, name);
    const channelPatch = oldValue === undefined ? createChannelPatch(name, value, channels) : undefined;
    const patch = channelPatch ?? createPatch(oldValue, value, channels);
    return patch ? [[name, patch]] : [];
  });
  if (!oldObject && fieldPatches.every(([, patch]) => "set" in patch)) return { set: after };
  const remove = Object.keys(oldObject ?? {}).filter((name) => !Object.hasOwn(after, name));
  if (fieldPatches.length + remove.length === 0) return undefined;
  return { fields: Object.fromEntries(fieldPatches), ...(remove.length > 0 && { remove }) };
}

/** Encodes `value` as a patch against the channel `name`. Returns `undefined` if that would not save space. */
function createChannelPatch(name: string, value: Json, channels: JsonObject): Patch | undefined {
  const channelValue = getOwnProperty(channels, name);
  if (channelValue === undefined || typeof channelValue === "number" || typeof channelValue === "boolean") {
    return undefined;
  }
  const patch = createPatch(channelValue, value, channels);
  return patch && ("set" in patch || patch.clear) ? undefined : { from: name, ...patch };
}

function createArrayPatch(before: Json | undefined, after: readonly Json[], channels: JsonObject): Patch | undefined {
  const edit = findArrayEdit(Array.isArray(before) ? before : [], after);
  const append = after.slice(edit?.retainedCount ?? 0).map((item) => createPatch(undefined, item, channels) as Patch);
  if (!edit || !Array.isArray(before)) {
    // Items with ids are appended even to a new array, so that two runs that both start a thread keep their messages.
    const canSetWhole = append.every((itemPatch) => "set" in itemPatch) && getItemId(after[0]) === undefined;
    return canSetWhole ? { set: after } : { append, ...(!edit && { clear: true }) };
  }
  const { remove, replace } = edit;
  if (append.length + remove.length + replace.length === 0) return undefined;
  return { append, ...(remove.length > 0 && { remove }), ...(replace.length > 0 && { replace }) };
}

/** Returns `undefined` if removals and replacements by id cannot turn `before` into a prefix of `after`. */
function findArrayEdit(before: readonly Json[], after: readonly Json[]): ArrayEdit | undefined {
  const edit: ArrayEdit = { retainedCount: 0, remove: [], replace: [] };
  for (const oldItem of before) {
    const newItem = after[edit.retainedCount];
    if (oldItem === newItem || isDeepStrictEqual(oldItem, newItem)) {
      edit.retainedCount++;
      continue;
    }
    const id = getItemId(oldItem);
    if (id === undefined) return undefined;
    if (id === getItemId(newItem)) {
      edit.replace.push(newItem as Json);
      edit.retainedCount++;
    } else {
      edit.remove.push(id);
    }
  }
  if (edit.remove.length + edit.replace.length === 0) return edit;
  const hasUniqueIds = new Set(before.map(getItemId)).size === before.length;
  return edit.retainedCount > 0 && hasUniqueIds ? edit : undefined;
}

/** A serialized LangChain message has its id in `kwargs`. */
function getItemId(item: Json | undefined): string | undefined {
  const { id } = ((isPlainObject(item) && item.lc ? item.kwargs : item) ?? {}) as JsonObject;
  return typeof id === "string" ? id : undefined;
}

function getOwnProperty(object: JsonObject, name: string): Json | undefined {
  return Object.hasOwn(object, name) ? object[name] : undefined;
}
