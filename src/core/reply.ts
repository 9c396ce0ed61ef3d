import { describeType, isPlainObject, type Json } from "../util/json.ts";
import type { Artifact, Part } from "./content.ts";
import type { Context } from "./context.ts";
import { GraphportError } from "./errors.ts";

/** An agent's return value, which is sent after its streamed output. */
export type Reply = string | readonly Part[] | Artifact | undefined;

/** Creates an `output` mapping that sends one channel as a data part, with a version for clients to check. */
export function dataOutput<K extends string>(
  channel: K,
  { name = channel, version = 1 }: { readonly name?: string; readonly version?: number | string } = {},
): (state: Readonly<Record<K, unknown>>) => Artifact {
  return (state) => {
    const data = { name, version, value: (state[channel] ?? null) as Json };
    return { name, parts: [{ type: "data", data, mediaType: "application/json" }] };
  };
}

export function sendReply(ctx: Context, reply: unknown, getEmittedText: () => string): void {
  if (reply === undefined || reply === null) return;
  if (typeof reply === "string") ctx.say(removeEmittedText(reply, getEmittedText()));
  else if (Array.isArray(reply)) ctx.artifact({ parts: reply });
  else if (isPlainObject(reply) && "parts" in reply) ctx.artifact(reply as unknown as Artifact);
  else throw new GraphportError("invalid_state", `A reply is text, parts or an artifact, not ${describeType(reply)}.`);
}

/** A finished call is also reported as cancelled if a parallel call was unfinished, so its effect may exist. */
export const CANCELLED_TOOL_RESULT = "The call was cancelled. It may already have taken effect.";

/** The placeholder result that a later run sees for a call of a paused run. It is stored, so it must not change. */
export const WAITING_TOOL_RESULT = "This call is waiting for a person's answer. It has no result yet.";

/** Returns the part of `text` after the last occurrence of `marker`, or all of `text` if there is none. */
export function getTextAfter(marker: string, text: string): string {
  const index = marker ? text.lastIndexOf(marker) : -1;
  return index < 0 ? text : text.slice(index + marker.length);
}

/** A shorter reply may occur inside the emitted text by coincidence. */
const MIN_DISTINCTIVE_LENGTH = 16;

/** Returns the part of `reply` that is not already in `emittedText`, so that no text is sent twice. */
export function removeEmittedText(reply: string, emittedText: string): string {
  if (reply.startsWith(emittedText)) return reply.slice(emittedText.length);
  const trimmedReply = reply.trim();
  const trimmedText = emittedText.trim();
  if (trimmedReply.length >= MIN_DISTINCTIVE_LENGTH) return trimmedText.includes(trimmedReply) ? "" : reply;
  const boundary = trimmedText.slice(-trimmedReply.length - 1).slice(0, 2);
  const endsWithReply = trimmedText.endsWith(trimmedReply) && !/[\p{L}\p{N}]{2}/u.test(boundary);
  return trimmedReply === trimmedText || endsWithReply ? "" : reply;
}
