// Builders for the input schemas of the workspace tools. Each `description` is sent to the model.
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { toStandardJsonSchema } from "@valibot/to-json-schema";
import * as v from "valibot";

export function createInputSchema<Entries extends v.ObjectEntries>(
  entries: Entries,
): StandardSchemaV1<unknown, v.InferOutput<v.ObjectSchema<Entries, undefined>>> {
  return toStandardJsonSchema(v.object(entries));
}

export function describeString(description: string): v.GenericSchema<string> {
  return v.pipe(v.string(), v.description(description));
}

export function describePositiveInteger(description: string): v.GenericSchema<number> {
  return v.pipe(v.number(), v.integer(), v.minValue(1), v.description(description));
}

export function describeBoolean(description: string): v.GenericSchema<boolean> {
  return v.pipe(v.boolean(), v.description(description));
}
