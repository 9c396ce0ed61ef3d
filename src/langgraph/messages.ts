import type { Input, Part } from "../core/content.ts";
import { CANCELLED_TOOL_RESULT, getTextAfter, WAITING_TOOL_RESULT } from "../core/reply.ts";
import { isPlainObject, type Json } from "../util/json.ts";

export interface ToolCall {
  readonly id?: string;
  readonly name: string;
  readonly args: Json;
}

type UnknownRecord = Readonly<Record<string, unknown>>;
type ContentBlock = UnknownRecord;

/** A LangChain message instance, or the equivalent plain object, which a node may also return. */
export interface Message {
  readonly id?: string;
  readonly type?: string;
  readonly role?: string;
  readonly name?: string;
  readonly content?: string | readonly ContentBlock[];
  readonly tool_calls?: readonly ToolCall[];
  readonly tool_call_id?: string;
  readonly status?: string;
  readonly additional_kwargs?: UnknownRecord;
  readonly response_metadata?: UnknownRecord;
  readonly usage_metadata?: { readonly input_tokens: number; readonly output_tokens: number };
}

/** Makes LangGraph's messages reducer clear the history. The id is LangGraph's `REMOVE_ALL_MESSAGES`. */
const CLEAR_HISTORY_MESSAGE: Message = { role: "remove", id: "__remove_all__", content: "" };

export function isAssistantMessage({ type, role = type }: Message): boolean {
  return role === "ai" || role === "assistant";
}

function isUserMessage({ type, role = type }: Message): boolean {
  return role === "human" || role === "user";
}

/** Returns the `messages` of a state, an update, a Command or an array of them, unwrapping an Overwrite. */
export function extractMessages(value: unknown): readonly Message[] {
  if (Array.isArray(value)) return value.flatMap(extractMessages);
  const { messages, lg_name, update } = (value ?? {}) as UnknownRecord;
  if (lg_name === "Command") return extractMessages(Array.isArray(update) ? Object.fromEntries(update) : update);
  const unwrapped = (messages as UnknownRecord | undefined)?.__overwrite__ ?? messages;
  if (Array.isArray(unwrapped)) return unwrapped;
  return unwrapped ? [unwrapped] : [];
}

/** Converts a `[role, content]` tuple, which LangChain also accepts as a message, to an object. */
export function normalizeMessage(message: unknown): Message {
  return Array.isArray(message) ? { role: message[0], content: message[1] } : ((message ?? {}) as Message);
}

/** Returns the messages after the last user message. */
export function getLastTurn(history: readonly Message[]): Message[] {
  const messages = history.map(normalizeMessage);
  return messages.slice(messages.findLastIndex(isUserMessage) + 1);
}

export function getMessageText({ content = "" }: Message): string {
  return typeof content === "string" ? content : joinBlockText(content, "text");
}

/** Depending on the provider, reasoning is in "reasoning" or "thinking" blocks, or in `reasoning_content`. */
export function getReasoningText({ content, additional_kwargs }: Message): string {
  const blockText = Array.isArray(content)
    ? joinBlockText(content, "reasoning") + joinBlockText(content, "thinking")
    : "";
  const reasoningContent = additional_kwargs?.reasoning_content;
  return blockText || (typeof reasoningContent === "string" ? reasoningContent : "");
}

/** A block keeps its text in the property that is named after its type. */
function joinBlockText(blocks: readonly ContentBlock[] | null, type: string): string {
  const texts = (blocks ?? []).map((block) => block?.type === type && block[type]);
  return texts.filter((text) => typeof text === "string").join("");
}

export function toUserMessage({ text, parts }: Input, id: string): Message {
  return { id, role: "user", content: parts.every(({ type }) => type === "text") ? text : parts.map(toContentBlock) };
}

function toContentBlock(part: Part): ContentBlock {
  if (part.type === "text") return { type: "text", text: part.text };
  if (part.type === "data") return { type: "text", text: JSON.stringify(part.data) };
  const { url, base64, text, name = url, mediaType = "application/octet-stream" } = part;
  if (text !== undefined) return { type: "text", text: name ? `${name}:\n${text}` : text };
  if (mediaType.startsWith("image/") && (base64 !== undefined || /^https?:/i.test(url ?? ""))) {
    return { type: "image_url", image_url: { url: base64 === undefined ? url : `data:${mediaType};base64,${base64}` } };
  }
  if (base64 === undefined) return { type: "text", text: url };
  const type = mediaType.startsWith("audio/") ? "audio" : "file";
  return { type, source_type: "base64", mime_type: mediaType, data: base64, metadata: { filename: name ?? type } };
}

interface RepairOptions {
  readonly pendingMessages: readonly Message[];
  readonly emittedText: string;
  readonly waitingCallIds: readonly (string | undefined)[];
}

/**
 * Returns the `messages` update that repairs `history` after a run ended early or paused, since model providers
 * reject a history in which a tool call has no result. Each such call gets its result from `pendingMessages`, or else a
 * placeholder if it is in `waitingCallIds`, or else a cancellation result.
 * The part of `emittedText` that the history lacks is appended as an assistant message.
 */
export function repairHistory(
  history: readonly Message[],
  { pendingMessages, emittedText, waitingCallIds }: RepairOptions,
): Message[] {
  const pendingResults = new Map(pendingMessages.map((message) => [message.tool_call_id, message]));
  const getResult = (call: ToolCall): Message =>
    pendingResults.get(call.id) ?? createResult(call, waitingCallIds.includes(call.id));
  const messages = history.map(normalizeMessage);
  const repairedHistory: Message[] = [];
  let openCalls: readonly ToolCall[] = [];
  for (const message of messages) {
    const callId = message.tool_call_id;
    if (callId === undefined) repairedHistory.push(...openCalls.map(getResult));
    openCalls = callId ? openCalls.filter(({ id }) => id !== callId) : (message.tool_calls ?? []);
    repairedHistory.push(message);
  }
  const appendedMessages = openCalls.map(getResult);
  const lastTurn = getLastTurn(messages);
  const listReplies = (items: Message[]): string[] =>
    items.filter(isAssistantMessage).map(getMessageText).filter(Boolean);
  // If the run ended during a pause, the last turn may be that of a later run.
  const lastReplyText =
    listReplies(lastTurn).findLast((text) => emittedText.includes(text)) ??
    listReplies(messages).findLast((text) => `\n\n${emittedText}`.endsWith(`\n\n${text}`)) ??
    "";
  const missingText = getTextAfter(lastReplyText, emittedText).trimStart();
  if (missingText) appendedMessages.push({ role: "assistant", content: missingText });
  // A result is missing in the middle of the history only if a run ended while another was paused. Inserting it needs
  // LangGraph's messages reducer, which is not in use if the history holds plain objects.
  const shouldRewrite = repairedHistory.length > history.length && !isPlainObject(history[0]);
  return shouldRewrite ? [CLEAR_HISTORY_MESSAGE, ...repairedHistory, ...appendedMessages] : appendedMessages;
}

export function createPlaceholderFields(isWaiting: boolean): { content: string; status: string } {
  return isWaiting
    ? { content: WAITING_TOOL_RESULT, status: "success" }
    : { content: CANCELLED_TOOL_RESULT, status: "error" };
}

function createResult({ id, name }: ToolCall, isWaiting: boolean): Message {
  return { role: "tool", name, tool_call_id: id, ...createPlaceholderFields(isWaiting) };
}
