import { isPlainObject, MAX_JSON_DEPTH, tryParseJson } from "../../util/json.ts";
import { type ErrorObject, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, RpcError } from "./error.ts";
import { exceedsDepth, stripNestedContent } from "./nesting.ts";

/** An integer id outside the safe range is a bigint. `JSON.stringify` rejects those, so use encode.ts. */
export type Id = string | number | bigint | null;

export interface RpcRequest {
  readonly kind: "request";
  readonly id: Id;
  readonly method: string;
  readonly params: unknown;
}

export interface RpcNotification {
  readonly kind: "notification";
  readonly method: string;
  readonly params: unknown;
}

/** A malformed response also has an `error`, so that the pending call rejects instead of hanging. */
export interface RpcResponse {
  readonly kind: "response";
  readonly id: Id;
  readonly result: unknown;
  readonly error: ErrorObject | undefined;
}

/** A message that is rejected with `error`. A batch has its own kind, because transports report it differently. */
export interface RpcInvalidMessage {
  readonly kind: "invalid" | "batch";
  /** `null` if the id could not be read; `undefined` for a notification, which gets no response. */
  readonly id: Id | undefined;
  readonly error: ErrorObject;
}

export type RpcMessage = RpcRequest | RpcNotification | RpcResponse | RpcInvalidMessage;

/** The default size limit of one message, on every transport. */
export const MAX_PAYLOAD_BYTES = 16 * 2 ** 20;

const INVALID_JSON_REASON = "The message is not valid JSON.";
const MAX_DEPTH_REASON = `The message has more than ${MAX_JSON_DEPTH} levels of nesting.`;

/** Represents a payload that is not valid UTF-8, and therefore not JSON. */
export const INVALID_UTF8_MESSAGE: RpcInvalidMessage = createInvalidMessage(
  null,
  "The message is not valid UTF-8.",
  PARSE_ERROR,
);

const BATCH_MESSAGE: RpcInvalidMessage = {
  kind: "batch",
  id: null,
  error: { code: INVALID_REQUEST, message: "Batches are not supported. Send one message at a time." },
};

/** Parses one message and never throws. Invalid JSON, or nesting beyond `MAX_JSON_DEPTH`, has the kind `invalid`. */
export function parseMessage(text: string): RpcMessage {
  const isTooDeep = exceedsDepth(text, MAX_JSON_DEPTH);
  // The top level of a message that is too deep is still parsed, so that the error can carry its id.
  const value: unknown = tryParseJson(isTooDeep ? stripNestedContent(text) : text);
  if (value === undefined) {
    return createInvalidMessage(null, isTooDeep ? MAX_DEPTH_REASON : INVALID_JSON_REASON, PARSE_ERROR);
  }
  if (isPlainObject(value) && typeof value.id === "number" && Math.abs(value.id) > Number.MAX_SAFE_INTEGER) {
    value.id = parseExactId(text);
  }
  const message = classifyMessage(value);
  if (!isTooDeep) return message;
  if (message.kind === "response") {
    return { ...message, result: undefined, error: { code: INVALID_REQUEST, message: MAX_DEPTH_REASON } };
  }
  return createInvalidMessage("id" in message ? message.id : undefined, MAX_DEPTH_REASON);
}

/** Parses JSON that has no JSON-RPC envelope, with the same depth limit. Throws an `RpcError` if it is invalid. */
export function parseJson(text: string): unknown {
  if (exceedsDepth(text, MAX_JSON_DEPTH)) throw new RpcError(INVALID_REQUEST, MAX_DEPTH_REASON);
  const value = tryParseJson(text);
  if (value === undefined) throw new RpcError(PARSE_ERROR, INVALID_JSON_REASON);
  return value;
}

/** Validates the envelope of a parsed `value` and determines its kind. Each method validates its own `params`. */
export function classifyMessage(value: unknown): RpcMessage {
  if (Array.isArray(value)) return BATCH_MESSAGE;
  if (!isPlainObject(value)) return createInvalidMessage(null, "A message must be a JSON object.");
  const { jsonrpc, id, method, params, result, error } = value;
  if (id !== undefined && !isId(id)) return createInvalidMessage(null, '"id" must be a string or a number.');
  if (method === undefined && (result !== undefined || error !== undefined)) {
    return { kind: "response", id: id ?? null, result, error: toErrorObject(error) };
  }
  if (typeof method !== "string") return createInvalidMessage(id ?? null, '"method" must be a string.');
  if (jsonrpc !== "2.0") return createInvalidMessage(id, '"jsonrpc" must be "2.0".');
  return id === undefined ? { kind: "notification", method, params } : { kind: "request", id, method, params };
}

function createInvalidMessage(id: Id | undefined, reason: string, code: number = INVALID_REQUEST): RpcInvalidMessage {
  return { kind: "invalid", id, error: { code, message: reason } };
}

function isId(id: unknown): id is Id {
  return typeof id === "string" || Number.isFinite(id) || id === null || typeof id === "bigint";
}

/** Parses a numeric id from its source text. A peer that uses 64-bit ids would not recognize a rounded one. */
function parseExactId(text: string): number | bigint {
  const envelope: { id: number | bigint } = JSON.parse(stripNestedContent(text), (key, value, { source = "" }) =>
    key === "id" && /^-?\d{1,20}$/.test(source) ? BigInt(source) : value,
  );
  return envelope.id;
}

function toErrorObject(error: unknown): ErrorObject | undefined {
  // Some peers send both `result` and `error`, with null in the unused one.
  if (error === undefined || error === null) return undefined;
  const { code, message, data } = isPlainObject(error) ? error : ({} as Record<string, unknown>);
  return {
    code: typeof code === "number" && Number.isInteger(code) ? code : INTERNAL_ERROR,
    message: typeof message === "string" ? message : 'The "error" of the peer\'s response has no string "message".',
    data,
  };
}
