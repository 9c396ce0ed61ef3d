import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Context } from "../core/context.ts";
import { GraphportError } from "../core/errors.ts";
import { formatIssues, type ValidationResult } from "../core/question.ts";
import type { Message } from "../graph/messages.ts";
import { toObjectJsonSchema } from "../tools/tool.ts";
import { type JsonObject, tryParseJson } from "../util/json.ts";
import { callModel } from "./call.ts";
import type { ModelOptions } from "./language-model.ts";

const MAX_OBJECT_ATTEMPTS = 3;

interface GenerateOptions extends ModelOptions {
  /** The text of one user message, or a conversation. */
  readonly prompt: string | readonly Message[];
}

export interface GenerateTextOptions extends GenerateOptions {
  /** Whether the text and the reasoning are streamed to the caller. Default: true. */
  readonly show?: boolean;
}

export interface GenerateObjectOptions<T> extends GenerateOptions {
  readonly schema: StandardSchemaV1<unknown, T>;
  /** Describes the object to the model when `schema` cannot produce a JSON Schema itself. */
  readonly jsonSchema?: JsonObject;
}

/** Generates text in a recorded step named `key`. */
export function generateText(ctx: Context, key: string, options: GenerateTextOptions): Promise<string> {
  const { prompt, show = true, ...modelOptions } = options;
  return ctx.step(key, async () => {
    const onText = show ? ctx.say : undefined;
    const { message, stopReason } = await callModel(ctx, { ...modelOptions, messages: toMessages(prompt), onText });
    if (stopReason) ctx.stopReason(stopReason);
    return message.content;
  });
}

/** Generates a value that matches `schema`, retrying with the validation errors. Each attempt is a recorded step. */
export async function generateObject<T>(ctx: Context, key: string, options: GenerateObjectOptions<T>): Promise<T> {
  const { prompt, schema, ...modelOptions } = options;
  const jsonSchema = toObjectJsonSchema(schema, options.jsonSchema);
  const messages = [...toMessages(prompt)];
  const modelLabel = `The model "${options.model.modelId}"`;
  for (let attempt = 1; ; attempt++) {
    // The step records the raw text, because the schema may transform it into a value that is not JSON.
    const content = await ctx.step(attempt === 1 ? key : `${key}:${attempt}`, async () => {
      const { message, stopReason } = await callModel(ctx, { ...modelOptions, messages, jsonSchema });
      if (stopReason === "refusal") throw new GraphportError("rejected", `${modelLabel} refused to answer.`);
      if (stopReason) {
        throw new GraphportError("limit_exceeded", `${modelLabel} reached its token limit before the object ended.`);
      }
      return message.content;
    });
    const result = await parseObject(content, schema);
    if ("value" in result) return result.value;
    if (attempt === MAX_OBJECT_ATTEMPTS) {
      throw new GraphportError("failed", `${modelLabel} gave no valid object in ${attempt} attempts. ${result.hint}`);
    }
    messages.push({ role: "assistant", content }, { role: "user", content: `${result.hint} Answer again.` });
  }
}

function toMessages(prompt: GenerateOptions["prompt"]): readonly Message[] {
  return typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
}

async function parseObject<T>(content: string, schema: StandardSchemaV1<unknown, T>): Promise<ValidationResult<T>> {
  // Models often surround the object with a code fence or prose.
  const value = tryParseJson(content.slice(content.indexOf("{"), content.lastIndexOf("}") + 1));
  if (value === undefined) return { hint: "The answer is not a JSON object." };
  const result = await schema["~standard"].validate(value);
  return result.issues ? { hint: `The answer does not match the schema: ${formatIssues(result.issues)}.` } : result;
}
