// The JSON of a part in each protocol version. The server and the client share it.
import * as v from "valibot";
import { isPlainObject, type Json } from "../../util/json.ts";
import { wrapData } from "./parts.ts";
import { base64Schema, createObjectSchema, jsonObjectSchema, optionalStringSchema, type Schema } from "./proto-json.ts";
import type { WirePart } from "./wire.ts";

export const v1PartSchema: Schema<WirePart> = v.pipe(
  createObjectSchema({
    text: v.optional(v.string()),
    raw: v.optional(base64Schema),
    url: v.optional(v.string()),
    data: v.optional(v.unknown() as Schema<Json>),
    filename: optionalStringSchema,
    mediaType: optionalStringSchema,
    metadata: v.optional(jsonObjectSchema),
  }),
  v.check(({ text, raw, url, data }) => {
    const nonDataFieldCount = Number(text !== undefined) + Number(raw !== undefined) + Number(url !== undefined);
    if (nonDataFieldCount === 0) return data !== undefined;
    // Some serializers write null for every unset field, so `data: null` beside another field counts as unset.
    return nonDataFieldCount === 1 && (data === undefined || data === null);
  }, "must have exactly one of text, raw, url and data"),
);

const fileSchema = v.pipe(
  createObjectSchema({
    bytes: v.optional(base64Schema),
    uri: v.optional(v.string()),
    name: optionalStringSchema,
    mimeType: optionalStringSchema,
  }),
  v.check(({ bytes, uri }) => (bytes === undefined) !== (uri === undefined), "must have exactly one of bytes and uri"),
);

const partMetadataSchema = v.nullish(jsonObjectSchema);

export const v03PartSchema: Schema<WirePart> = v.pipe(
  v.variant("kind", [
    v.object({ kind: v.literal("text"), text: v.string(), metadata: partMetadataSchema }),
    v.object({ kind: v.literal("data"), data: jsonObjectSchema, metadata: partMetadataSchema }),
    v.object({ kind: v.literal("file"), file: fileSchema, metadata: partMetadataSchema }),
  ]),
  v.transform((part): WirePart => {
    const metadata = part.metadata ?? undefined;
    if (part.kind === "text") return { text: part.text, metadata };
    if (part.kind === "data") return { data: part.data, metadata };
    const { bytes, uri, name, mimeType } = part.file;
    return { raw: bytes, url: uri, filename: name, mediaType: mimeType, metadata };
  }),
);

export function encodeV03Part(part: WirePart): object {
  const { text, raw, url, data, filename, mediaType, metadata } = part;
  if (text !== undefined) return { kind: "text", text, metadata };
  if (data === undefined) {
    return { kind: "file", file: { bytes: raw, uri: url, name: filename, mimeType: mediaType }, metadata };
  }
  // In 0.3, `data` must be an object.
  return isPlainObject(data) ? { kind: "data", data, metadata } : encodeV03Part(wrapData(part));
}
