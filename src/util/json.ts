import { GraphportError } from "../core/errors.ts";

export type Json = null | boolean | number | string | readonly Json[] | JsonObject;
export type JsonObject = { readonly [key: string]: Json | undefined };

/** Far below the depth at which `JSON.stringify` overflows the stack. */
export const MAX_JSON_DEPTH = 256;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Returns `undefined` for text that is not JSON. */
export function tryParseJson(text: string): Json | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Returns the value that a JSON round trip would produce, so that memory and disk agree. Throws if the round trip
 * would lose data, naming the path under `label`. A property whose value is `undefined` counts as absent.
 */
export function cloneAsJson<T>(value: T, label: string): T {
  try {
    return cloneValue(value, 0) as T;
  } catch (error) {
    throw error instanceof NonJsonValueError ? error.toGraphportError(label) : error;
  }
}

/** Collects its path while the stack unwinds, so that cloning a valid value does not track paths. */
class NonJsonValueError {
  readonly path: (string | number)[] = [];
  readonly #value: unknown;

  constructor(value: unknown) {
    this.#value = value;
  }

  toGraphportError(label: string): GraphportError {
    const { path } = this;
    if (path.length >= MAX_JSON_DEPTH) {
      const location = formatPath(label, path.slice(0, 4));
      const message = `${location}… has a cycle or more than ${MAX_JSON_DEPTH} levels of nesting.`;
      return new GraphportError("limit_exceeded", message);
    }
    const message = `${formatPath(label, path)} is ${describeType(this.#value)}, which JSON cannot hold.`;
    return new GraphportError("invalid_state", message);
  }
}

function cloneValue(value: unknown, depth: number): unknown {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return value;
  // Adding zero converts -0 to 0, as JSON does.
  if (typeof value === "number" && Number.isFinite(value)) return value + 0;
  if (depth >= MAX_JSON_DEPTH) throw new NonJsonValueError(value);
  if (Array.isArray(value)) {
    // An index loop rejects a huge sparse array at its first hole.
    const items: unknown[] = [];
    for (let index = 0; index < value.length; index++) items.push(cloneChild(index, value[index], depth));
    return items;
  }
  if (!isPlainObject(value)) throw new NonJsonValueError(value);
  let fields: Record<string, unknown> = {};
  for (const key in value) {
    const field = value[key];
    if (field === undefined) continue;
    // Assigning to __proto__ would set the prototype.
    if (key === "__proto__") fields = { ...fields, [key]: cloneChild(key, field, depth) };
    else fields[key] = cloneChild(key, field, depth);
  }
  return fields;
}

function cloneChild(key: string | number, value: unknown, depth: number): unknown {
  try {
    return cloneValue(value, depth + 1);
  } catch (error) {
    if (error instanceof NonJsonValueError) error.path.unshift(key);
    throw error;
  }
}

function formatPath(label: string, path: readonly (string | number)[]): string {
  return label + path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`)).join("");
}

/** Names the type of `value` for an error message, without revealing its content. */
export function describeType(value: unknown): string {
  if (value === undefined || value === null || (typeof value === "number" && !Number.isFinite(value))) {
    return String(value);
  }
  const typeName = typeof value === "object" ? (value.constructor?.name ?? "Object") : typeof value;
  return `${/^[aeio]/i.test(typeName) ? "an" : "a"} ${typeName}`;
}

/** Approximates the size of a JSON value in UTF-8 bytes, without serializing it. */
export function estimateJsonSize(value: unknown): number {
  if (typeof value === "string") return Buffer.byteLength(value) + 3;
  if (typeof value !== "object" || value === null) return 6;
  let bytes = 2;
  if (Array.isArray(value)) for (const item of value) bytes += estimateJsonSize(item);
  else for (const key in value) bytes += estimateJsonSize(key) + estimateJsonSize((value as JsonObject)[key]);
  return bytes;
}
