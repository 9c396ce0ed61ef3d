import type { ErrorObject } from "./error.ts";
import type { Id } from "./message.ts";

/** Encodes a response up to its result. A stream reuses the prefix, appending each result's JSON and a `}`. */
export function encodeResultPrefix(id: Id): string {
  return `${encodeResponsePrefix(id)},"result":`;
}

export function encodeResult(id: Id, result: unknown): string {
  return `${encodeResultPrefix(id)}${JSON.stringify(result) ?? "null"}}`;
}

export function encodeError(id: Id, { code, message, data }: ErrorObject): string {
  return `${encodeResponsePrefix(id)},"error":${JSON.stringify({ code, message, data })}}`;
}

export function encodeRequest(id: string | number, method: string, params: unknown): string {
  return JSON.stringify({ jsonrpc: "2.0", id, method, params });
}

export function encodeNotification(method: string, params: unknown): string {
  return JSON.stringify({ jsonrpc: "2.0", method, params });
}

function encodeResponsePrefix(id: Id): string {
  return `{"jsonrpc":"2.0","id":${typeof id === "string" ? JSON.stringify(id) : id}`;
}
