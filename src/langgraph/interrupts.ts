import type { StandardSchemaV1 } from "@standard-schema/spec";
import { getDataValues } from "../core/content.ts";
import type { Context } from "../core/context.ts";
import { GraphportError } from "../core/errors.ts";
import { isPlainObject, type Json, type JsonObject } from "../util/json.ts";
import { toDisplayText } from "./json.ts";
import type { LangGraphLibrary } from "./library.ts";
import type { ToolCall } from "./messages.ts";
import { isRefusal, toResumeValue } from "./refusal.ts";
import type { ReviewedToolCall } from "./tool-call-tracker.ts";

export type Interrupt = { readonly id: string; readonly value?: Json; readonly response_schema?: JsonObject };

/** A request of `humanInTheLoopMiddleware` for a decision on one tool call. */
interface ReviewRequest {
  readonly key: string;
  readonly call: ToolCall & { readonly description?: string };
  readonly allowedDecisions: readonly string[];
}

/** The JSON Schema of one kind of decision, in the middleware's per-call mode. */
type DecisionSchema = { readonly properties?: { readonly type?: { readonly const?: string } } };

/** Asks the client to answer `interrupt`, and resolves to the value that resumes it. */
export async function requestResumeValue(interrupt: Interrupt, ctx: Context, library: LangGraphLibrary): Promise<Json> {
  const { id, value, response_schema: jsonSchema } = interrupt;
  const requests = parseReviewRequests(interrupt);
  if (requests.length > 0) {
    const isBatched = "actionRequests" in (value as JsonObject);
    const decisions = await Promise.all(requests.map((request) => requestDecision(request, ctx, isBatched)));
    return isBatched ? { decisions } : (decisions[0] as Json);
  }
  const schema = jsonSchema && createAnswerSchema(jsonSchema, library);
  const payload = typeof value === "string" ? undefined : (value ?? undefined);
  const answer = await ctx.ask<Json>(id, { prompt: buildPrompt(value), payload, schema, jsonSchema });
  // A message that has both yields its text, which must not override a refusal in its data.
  return (schema ? undefined : getDataValues(ctx.answerTo(id)?.parts ?? []).find(isRefusal)) ?? answer;
}

/** Returns `answer` in the form in which `nodeFunction` recognizes a refusal. Cancels the run if there is no such form. */
export function convertAnswer(
  answer: Json,
  { interrupt, nodeFunction, library }: { interrupt: Interrupt; nodeFunction: unknown; library: LangGraphLibrary },
): Json {
  if (parseReviewRequests(interrupt).length > 0) return answer;
  const { value: interruptValue, response_schema: jsonSchema } = interrupt;
  const matchesSchema =
    jsonSchema && ((value: Json) => "value" in createAnswerSchema(jsonSchema, library)["~standard"].validate(value));
  const prompt = buildPrompt(interruptValue);
  const resumeValue = toResumeValue(answer, { nodeFunction, interruptValue, prompt, matchesSchema });
  if (resumeValue === undefined) throw createDenialError();
  return resumeValue;
}

/** Returns the tool calls that `interrupt` submitted for review, as the history has them after `resumeValue`. */
export function getReviewedToolCalls(interrupt: Interrupt, resumeValue: Json | undefined): ReviewedToolCall[] {
  const { decisions = [] } = (resumeValue ?? {}) as { decisions?: readonly { editedAction?: ToolCall }[] };
  return parseReviewRequests(interrupt).map(({ key, call }, index) => ({
    key,
    call: decisions[index]?.editedAction ?? call,
  }));
}

/** Cancels the run when an approval is denied and the graph accepts no decision that expresses a denial. */
export function createDenialError(): GraphportError {
  return new GraphportError("cancelled", "The run was cancelled because its approval request was denied.");
}

/** Parses an interrupt of the middleware, in batched or per-call mode. Returns [] for any other interrupt. */
function parseReviewRequests({ id, value, response_schema: jsonSchema }: Interrupt): ReviewRequest[] {
  if (!isPlainObject(value)) return [];
  const { type, actionRequests, reviewConfigs } = value as JsonObject;
  let requests: ReviewRequest[] = [];
  if (type === "tool_approval" && jsonSchema) {
    const variants = (jsonSchema.oneOf ?? jsonSchema.anyOf ?? [jsonSchema]) as readonly DecisionSchema[];
    const allowedDecisions = variants.map((variant) => variant.properties?.type?.const ?? "");
    requests = [{ key: id, call: value as unknown as ToolCall, allowedDecisions }];
  } else if (Array.isArray(actionRequests) && Array.isArray(reviewConfigs)) {
    requests = actionRequests.map((call, index) => ({
      key: `${id}-${index}`,
      call,
      allowedDecisions: reviewConfigs[index]?.allowedDecisions ?? [],
    }));
  }
  // If a call does not allow "approve", a boolean cannot answer it, so the interrupt is asked as a plain question.
  const isApprovable = ({ call, allowedDecisions }: ReviewRequest): boolean =>
    typeof call?.name === "string" && allowedDecisions.includes("approve");
  return requests.every(isApprovable) ? requests : [];
}

/** The answer's data may include `args` with an approval, to edit the call, or `message` with a denial. */
async function requestDecision(request: ReviewRequest, ctx: Context, isBatched: boolean): Promise<JsonObject> {
  const { key, call, allowedDecisions } = request;
  const content = call.description ? [{ type: "text", text: toDisplayText(call.description) } as const] : undefined;
  const isApproved = await ctx.approve(key, { title: call.name, input: call.args, content, call: { name: call.name } });
  const dataValues = getDataValues(ctx.answerTo(key)?.parts ?? []);
  const { args, message } = Object.assign({}, ...dataValues.filter(isPlainObject)) as JsonObject;
  if (isApproved && args === undefined) return { type: "approve" };
  if (isApproved && isPlainObject(args) && allowedDecisions.includes("edit")) {
    ctx.tool(key, { input: args, content: [] });
    return { type: "edit", [isBatched ? "editedAction" : "edited_action"]: { name: call.name, args } };
  }
  // The approval was for `args`, which cannot be applied. It does not cover the original arguments.
  if (isApproved) ctx.tool(key, { status: "failed" });
  const reason = typeof message === "string" ? message : undefined;
  if (allowedDecisions.includes("reject")) return { type: "reject", ...(reason && { message: reason }) };
  if (allowedDecisions.includes("respond")) {
    return { type: "respond", message: reason ?? "The user refused this call." };
  }
  throw createDenialError();
}

function buildPrompt(interruptValue: Json | undefined): string {
  const { question, prompt, message, description } = (
    isPlainObject(interruptValue) ? interruptValue : {}
  ) as JsonObject;
  const promptField = [question, prompt, message, description].find((field) => typeof field === "string");
  return toDisplayText(promptField ?? interruptValue ?? "") || "The graph needs an answer to go on.";
}

/** Validating here repeats the question after an invalid answer. LangGraph's own validation would fail the run. */
function createAnswerSchema(jsonSchema: JsonObject, { Validator }: LangGraphLibrary): StandardSchemaV1<unknown, Json> {
  const validator = new Validator(structuredClone(jsonSchema), "2020-12");
  const validate = (value: unknown): StandardSchemaV1.Result<Json> => {
    const { valid, errors } = validator.validate(value);
    return valid ? { value: value as Json } : { issues: errors.map(({ error }) => ({ message: error })) };
  };
  return { "~standard": { version: 1, vendor: "graphport", validate } };
}
