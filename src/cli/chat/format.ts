import type { Part } from "../../core/content.ts";
import type { PlanEntry, ToolCallUpdate, ToolContent } from "../../core/output.ts";
import { isAuthRequest, type Question } from "../../core/question.ts";
import { formatDateTime } from "../../events/waits.ts";
import type { Json } from "../../util/json.ts";

export type TextStyle = "dim" | "bold" | "red" | "green" | "yellow";

export interface StyledLine {
  readonly text: string;
  readonly style?: TextStyle;
}

const STATUS_SYMBOLS = { pending: "○", running: "●", completed: "✓", failed: "✗" } as const;

export function formatParts(parts: readonly Part[]): string {
  return parts.map(formatPart).join("\n");
}

function formatPart(part: Part): string {
  if (part.type === "data") return formatJson(part.data);
  if (part.type === "text") return part.text;
  return part.text ?? `[${part.url ?? part.name ?? part.mediaType ?? "file"}]`;
}

export function formatToolCall({ title, status = "running" }: ToolCallUpdate): StyledLine {
  return { text: `${STATUS_SYMBOLS[status]} ${title}`, style: status === "failed" ? "red" : "dim" };
}

export function formatPlan(entries: readonly PlanEntry[]): StyledLine[] {
  return entries.map(({ text, status = "pending" }) => ({ text: `${STATUS_SYMBOLS[status]} ${text}`, style: "dim" }));
}

/** Formats a question whose answer was invalid, and whose details are already on the screen. */
export function formatRepeatedQuestion({ prompt, kind, hint }: Question): StyledLine[] {
  return [{ text: kind === "approval" ? `${prompt} Answer yes or no.` : `${hint}\n${prompt}`, style: "yellow" }];
}

/** Formats a question and its tool call. Nothing is truncated, because the omitted part could be the harmful one. */
export function formatQuestion(question: Question, toolCall: ToolCallUpdate = {}): StyledLine[] {
  const { prompt, payload, schema, kind, hint, role, expiresAt } = question;
  const lines = (toolCall.content ?? []).flatMap(formatToolContent);
  const toolInput = lines.length === 0 ? toolCall.input : undefined;
  const details = kind === "question" ? payload : toolInput;
  if (details !== undefined && !isAuthRequest(question)) lines.push({ text: formatJson(details) });
  if (hint !== undefined) lines.push({ text: hint, style: "yellow" });
  if (role !== undefined) lines.push({ text: `For the role "${role}".`, style: "dim" });
  if (expiresAt !== undefined) lines.push({ text: `Expires ${formatDateTime(expiresAt)}.`, style: "dim" });
  lines.push({ text: prompt, style: "bold" });
  const { $schema: _, ...constraints } = schema ?? {};
  if (kind === "question" && Object.keys(constraints).length > 0) {
    lines.push({ text: `The answer must match the schema ${JSON.stringify(constraints)}`, style: "dim" });
  }
  return lines;
}

function formatToolContent(content: ToolContent): StyledLine[] {
  if (content.type === "terminal") return [];
  if (content.type !== "diff") return [{ text: formatPart(content) }];
  return [
    { text: content.path, style: "dim" },
    ...formatDiff(splitLines(content.oldText), splitLines(content.newText)),
  ];
}

/** Formats everything between the common prefix and the common suffix as one hunk. */
function formatDiff(oldLines: readonly string[], newLines: readonly string[]): StyledLine[] {
  const maxCommonLength = Math.min(oldLines.length, newLines.length);
  let prefixLength = 0;
  while (prefixLength < maxCommonLength && oldLines[prefixLength] === newLines[prefixLength]) prefixLength++;
  let suffixLength = 0;
  while (
    prefixLength + suffixLength < maxCommonLength &&
    oldLines.at(-1 - suffixLength) === newLines.at(-1 - suffixLength)
  ) {
    suffixLength++;
  }
  const formatChangedLines = (lines: readonly string[], sign: string, style: TextStyle): StyledLine[] =>
    lines.slice(prefixLength, lines.length - suffixLength).map((line) => ({ text: `${sign} ${line}`, style }));
  return [...formatChangedLines(oldLines, "-", "red"), ...formatChangedLines(newLines, "+", "green")];
}

function splitLines(text: string | undefined): string[] {
  return text ? text.replace(/\n$/, "").split("\n") : [];
}

function formatJson(value: Json): string {
  return JSON.stringify(value, undefined, 2);
}
