import { getDataValues, type Input } from "../core/content.ts";
import { GraphportError } from "../core/errors.ts";
import { formatIssues } from "../core/question.ts";
import type { Reply } from "../core/reply.ts";
import { isPlainObject, tryParseJson } from "../util/json.ts";
import type { GraphSource } from "./graph-source.ts";
import { toPlainJson } from "./json.ts";
import { extractMessages, getMessageText, isAssistantMessage, normalizeMessage, toUserMessage } from "./messages.ts";

/** Maps the client's message to the graph's input, for an agent that has no `input` function. */
export async function buildDefaultInput(input: Input, source: GraphSource, runId: string): Promise<unknown> {
  const { inputKeys, graph } = source;
  if (inputKeys?.includes("messages")) return { messages: [toUserMessage(input, runId)] };
  const graphInput = parseGraphInput(input, inputKeys);
  // `invoke` validates its input too, but that error is indistinguishable from an exception in a node.
  await graph._validateInput?.(graphInput).catch(({ issues, message }) => {
    // A Zod schema reports `issues`. A StateSchema throws a plain Error.
    const details = Array.isArray(issues) ? formatIssues(issues) : /^Validation failed.*/.exec(message)?.[0];
    if (details) throw new GraphportError("invalid_input", `The input does not match the graph's schema. ${details}`);
  });
  return graphInput;
}

function parseGraphInput(input: Input, inputKeys: GraphSource["inputKeys"]): unknown {
  const candidates: unknown[] = [...getDataValues(input.parts), tryParseJson(input.text)];
  const fields = candidates.find(isPlainObject);
  // LangGraph uses this key to recognize a Command, with which a client could jump to any node.
  if (fields && "lg_name" in fields) {
    throw new GraphportError("invalid_input", 'The input must not have the reserved key "lg_name".');
  }
  if (!inputKeys) return fields ?? input.text;
  if (fields && Object.keys(fields).every((key) => inputKeys.includes(key))) return fields;
  if (inputKeys.length === 1) return { [inputKeys[0] as string]: input.text };
  throw new GraphportError(
    "invalid_input",
    `The graph has no "messages" input. Send a JSON object with any of the keys ${inputKeys.join(", ")}, ` +
      'or set the "input" option of the agent.',
  );
}

/** Maps the graph's result to a reply, for an agent that has no `output` function. Skips text already emitted. */
export function buildDefaultReply(result: unknown, getEmittedText: () => string): Reply {
  if (result === undefined || result === null) return undefined;
  if (typeof result === "string") return result;
  const state = isMessageOrMessageList(result) ? { messages: result } : (result as Record<string, unknown>);
  const data = toPlainJson(state.messages ? state.structuredResponse : result);
  if (data !== null) return [{ type: "data", data, mediaType: "application/json" }];
  const lastMessage = normalizeMessage(extractMessages({ messages: state.messages }).at(-1));
  // Two kinds of reply were not emitted during the run: the result of a `returnDirect` tool, and a cached node's.
  const isUnsentReply = lastMessage.tool_call_id
    ? lastMessage.status !== "error"
    : isAssistantMessage(lastMessage) && getEmittedText() === "";
  return (isUnsentReply && getMessageText(lastMessage)) || undefined;
}

/** An `entrypoint` may return a message, or an array of messages, instead of a state object. */
function isMessageOrMessageList(result: unknown): boolean {
  const firstItem = [result].flat()[0] as { readonly lc_namespace?: readonly string[] } | undefined;
  return firstItem?.lc_namespace?.[1] === "messages";
}
