import { type BaseIssue, type GenericSchema, type InferOutput, safeParse } from "valibot";
import { INVALID_PARAMS, RpcError } from "./error.ts";

/** A validation error in one `field`, such as `message.parts[0].text`. `field` is empty for the root value. */
export interface Violation {
  readonly field: string;
  readonly description: string;
}

/** Validation issues quote the received value, which can be megabytes long. */
const MAX_QUOTED_LENGTH = 200;
const PARSE_CONFIG = { abortEarly: true } as const;

/** Validates `params`, treating absent ones as `{}`. Throws an `InvalidParamsError` for the first violation. */
export function parseParams<Schema extends GenericSchema>(schema: Schema, params: unknown): InferOutput<Schema> {
  const result = safeParse(schema, params ?? {}, PARSE_CONFIG);
  if (result.success) return result.output;
  throw new InvalidParamsError(toViolation(result.issues[0]));
}

export class InvalidParamsError extends RpcError {
  readonly violation: Violation;

  constructor(violation: Violation) {
    const { field, description } = violation;
    super(INVALID_PARAMS, `Invalid params: ${field === "" ? "" : `${field}: `}${description}`);
    this.violation = violation;
  }
}

export function toViolation(issue: BaseIssue<unknown>): Violation {
  const field = (issue.path ?? []).map(({ key }) => (typeof key === "number" ? `[${key}]` : `.${key}`)).join("");
  return { field: toSingleLine(field.replace(/^\./, "")), description: toSingleLine(describeIssue(issue)) };
}

function describeIssue({ kind, input, expected, received, message }: BaseIssue<unknown>): string {
  // Only valibot's default messages for type errors are shortened. A schema's custom message is kept.
  if (kind !== "schema" || !/^Invalid (type|key):/.test(message)) return message;
  return input === undefined ? "required" : `expected ${expected}, got ${received}`;
}

/** Truncates untrusted `text` and replaces its control characters and line breaks, for quoting in an error message. */
export function toSingleLine(text: string): string {
  const truncated = text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text;
  return truncated.toWellFormed().replace(/[\p{Cc}\p{Zl}\p{Zp}]+/gu, " ");
}
