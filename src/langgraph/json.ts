import type { Json } from "../util/json.ts";

/** Converts a value from a graph to JSON for a client. Unlike the checkpoint codec, the conversion is lossy. */
export function toPlainJson(value: unknown): Json {
  return JSON.parse(JSON.stringify(value, replaceCollection) ?? "null");
}

/** Returns a string unchanged and any other value as JSON text, or "" if it cannot be serialized. */
export function toDisplayText(value: unknown): string {
  try {
    return typeof value === "string" ? value : (JSON.stringify(value, replaceCollection) ?? "");
  } catch {
    // A circular reference or a BigInt in displayed output must not fail the tool that returned it.
    return "";
  }
}

/** LangGraph allows a Set or a Map in the state, which `JSON.stringify` would serialize as `{}`. */
function replaceCollection(_key: string, value: unknown): unknown {
  if (value instanceof Set) return [...value];
  return value instanceof Map ? Object.fromEntries(value) : value;
}
