// Valibot schemas that accept every input form of ProtoJSON, the canonical JSON mapping of Protocol Buffers.
import * as v from "valibot";
import { isValidName } from "../../core/ids.ts";
import { isPlainObject, type JsonObject } from "../../util/json.ts";

/** A schema that accepts unknown input and outputs `T`. */
export type Schema<T> = v.GenericSchema<unknown, T>;

type ObjectOutput<Entries extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<Entries, undefined>>;

const JSON_NUMBER_PATTERN = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;
const MAX_INT32 = 2 ** 31 - 1;
const TIMESTAMP_MESSAGE = "must be an RFC 3339 timestamp, such as 2026-01-31T09:30:00Z";

/** A free-form object, such as `metadata`. Its keys are not converted to camelCase. */
export const jsonObjectSchema: Schema<JsonObject> = v.custom<JsonObject>(isPlainObject, "expected an object");

/** Accepts field names in camelCase or snake_case, treats null as unset, and drops unknown fields. */
export function createObjectSchema<Entries extends v.ObjectEntries>(entries: Entries): Schema<ObjectOutput<Entries>> {
  const fieldNames = Object.keys(entries).map((name) => ({
    camelCase: name,
    snakeCase: name.replace(/[A-Z]/g, "_$&").toLowerCase(),
  }));
  const normalizeFields = (input: JsonObject): unknown => {
    const fields: Record<string, unknown> = {};
    for (const { camelCase, snakeCase } of fieldNames) {
      // A part's `data` is a google.protobuf.Value, for which null is a value and does not mean unset.
      const value = camelCase === "data" ? input.data : (input[camelCase] ?? input[snakeCase] ?? undefined);
      if (value !== undefined) fields[camelCase] = value;
    }
    return fields;
  };
  return v.pipe(jsonObjectSchema, v.transform(normalizeFields), v.object(entries) as Schema<ObjectOutput<Entries>>);
}

/** Also accepts a JSON number inside a string, which ProtoJSON allows and a query parameter always is. */
export function createIntegerSchema(min: number, max: number): Schema<number> {
  const message = `must be an integer from ${min} to ${max}`;
  return v.pipe(
    v.unknown(),
    v.transform((input) => (typeof input === "string" && JSON_NUMBER_PATTERN.test(input) ? Number(input) : input)),
    v.number(message),
    v.check((number) => Number.isInteger(number) && number >= min && number <= max, message),
  );
}

/** Accepts an enum value by name or by number. The index of each entry in `names` is its number. */
export function createEnumSchema<Name extends string>(names: readonly Name[]): Schema<Name> {
  return v.pipe(
    v.unknown(),
    v.transform((input) => (typeof input !== "object" && /^\d+$/.test(String(input)) ? names[Number(input)] : input)),
    v.picklist(names, `must be one of ${names.slice(1).join(", ")}`),
  );
}

export function createNonEmptyArraySchema<T>(itemSchema: Schema<T>): Schema<T[]> {
  return v.pipe(v.array(itemSchema), v.nonEmpty("must not be empty"));
}

export const requiredStringSchema: Schema<string> = v.pipe(v.string(), v.nonEmpty("must not be empty"));

/** The empty string is the default value of a protobuf string, so it means unset. */
export const optionalStringSchema = v.optional(
  v.pipe(
    v.string(),
    v.transform((text) => text || undefined),
  ),
);

/** The empty array is the default value of a repeated field, so it means unset. */
export const optionalStringArraySchema = v.optional(
  v.pipe(
    v.array(v.string()),
    v.transform((items) => (items.length > 0 ? items : undefined)),
  ),
);

export const booleanSchema: Schema<boolean> = v.pipe(
  v.picklist([true, false, "true", "false"] as never[], "must be true or false"),
  v.transform((input) => String(input) === "true"),
);

/** Accepts standard or URL-safe base64 with optional padding and line breaks. Outputs padded standard base64. */
export const base64Schema: Schema<string> = v.pipe(
  v.string(),
  v.transform((text) => text.replace(/[\r\n]+/g, "")),
  v.check((text) => /^[\w+/-]*={0,2}$/.test(text) && text.replace(/==?$/, "").length % 4 !== 1, "must be base64"),
  v.transform((text) => Buffer.from(text, "base64").toString("base64")),
);

/** Outputs milliseconds since the Unix epoch, rounded up so that an inclusive lower bound admits no earlier time. */
export const timestampSchema: Schema<number> = v.pipe(
  v.string(),
  v.isoTimestamp(TIMESTAMP_MESSAGE),
  v.rawTransform(({ dataset, addIssue, NEVER }) => {
    try {
      const instant = Temporal.Instant.from(dataset.value);
      return instant.round({ smallestUnit: "millisecond", roundingMode: "ceil" }).epochMilliseconds;
    } catch {
      // `isoTimestamp` checks only the format, so a date such as February 30 fails here.
      addIssue({ message: TIMESTAMP_MESSAGE });
      return NEVER;
    }
  }),
);

export const historyLengthSchema = v.optional(createIntegerSchema(0, MAX_INT32));

/** The schemas of the Message fields that are identical in 1.0 and 0.3. */
export const COMMON_MESSAGE_FIELDS = {
  messageId: requiredStringSchema,
  contextId: v.pipe(
    optionalStringSchema,
    v.check((id) => id === undefined || isValidName(id), "must have at most 256 characters, and no control character"),
  ),
  taskId: optionalStringSchema,
  metadata: v.optional(jsonObjectSchema),
  extensions: optionalStringArraySchema,
  referenceTaskIds: optionalStringArraySchema,
};
