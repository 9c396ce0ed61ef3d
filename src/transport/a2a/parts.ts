import type { Part } from "../../core/content.ts";
import { isPlainObject, type Json } from "../../util/json.ts";
import type { WirePart } from "./wire.ts";

/** The metadata key with which the official SDK marks a data part whose value is wrapped as `{ value }`. */
const WRAPPED_DATA_KEY = "data_part_compat";

/** Wraps `part.data` in an object, for clients that cannot represent a non-object value. */
export function wrapData(part: WirePart): WirePart {
  return { ...part, data: { value: part.data }, metadata: { ...part.metadata, [WRAPPED_DATA_KEY]: true } };
}

/** The inverse of `wrapData`. Returns any other part unchanged. */
function unwrapData(part: WirePart): WirePart {
  if (part.metadata?.[WRAPPED_DATA_KEY] !== true || !isPlainObject(part.data) || !("value" in part.data)) return part;
  const { [WRAPPED_DATA_KEY]: _, ...metadata } = part.metadata;
  return { ...part, data: part.data.value as Json, metadata: Object.keys(metadata).length > 0 ? metadata : undefined };
}

export function fromWirePart(wirePart: WirePart): Part {
  const unwrappedPart = unwrapData(wirePart);
  const { filename, mediaType, metadata } = unwrappedPart;
  const content = getPartContent(unwrappedPart);
  return filename || mediaType || metadata ? { ...content, name: filename, mediaType, metadata } : content;
}

function getPartContent({ text, raw, url, data }: WirePart): Part {
  if (text !== undefined) return { type: "text", text };
  if (raw !== undefined || url !== undefined) return { type: "file", url, base64: raw };
  return { type: "data", data: data as Json };
}

export function toWirePart(part: Part): WirePart {
  const { name: filename, mediaType, metadata } = part;
  if (part.type === "text") return { text: part.text, filename, mediaType, metadata };
  if (part.type === "data") {
    const wirePart = { data: part.data, filename, mediaType, metadata };
    // The official client parses `data: null` as a part with no content.
    return part.data === null ? wrapData(wirePart) : wirePart;
  }
  const raw = part.base64 ?? (part.text === undefined ? undefined : Buffer.from(part.text).toString("base64"));
  return { raw, url: raw === undefined ? part.url : undefined, filename, mediaType, metadata };
}
