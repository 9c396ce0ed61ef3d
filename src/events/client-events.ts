import type { Artifact, Part, Prompt } from "../core/content.ts";
import type { Failure } from "../core/errors.ts";
import type { PlanEntry, StopReason, ToolCallUpdate, Usage } from "../core/output.ts";
import type { Answer, Question } from "../core/question.ts";
import type { RunStatus } from "../core/run-status.ts";
import type { UsageTotal } from "./usage.ts";

/** Unique in its run, and the same live, in a replay and after a restart: the index of the message's first log event. */
export type MessageId = string;

export type MessageKind = "text" | "thought";

/** The events of a streamed message. Every `text` is well-formed UTF-16. */
export type MessageEvent = { readonly messageId: MessageId; readonly kind: MessageKind } & (
  | { readonly type: "message_start" }
  | { readonly type: "message_delta"; readonly text: string }
  /** A retraction. `text` replaces all of the message's text, and may be empty. The message may have ended. */
  | { readonly type: "message_replace"; readonly text: string }
  | { readonly type: "message_end" }
);

/** What a run's caller can see of the run, in no protocol's terms. */
export type ClientEvent =
  | MessageEvent
  | { readonly type: "prompt"; readonly messageId: MessageId; readonly prompt: Prompt }
  /** An artifact that is emitted again after its removal has the same `artifactId` and a new `messageId`. */
  | {
      readonly type: "artifact";
      readonly messageId: MessageId;
      readonly artifactId: string;
      readonly artifact: Artifact;
    }
  /** The content passed to `ctx.reply`. */
  | { readonly type: "reply"; readonly messageId: MessageId; readonly parts: readonly Part[] }
  /** An artifact or, without `artifactId`, a reply was retracted. */
  | { readonly type: "content_removed"; readonly messageId: MessageId; readonly artifactId?: string }
  | {
      readonly type: "tool_call";
      readonly id: string;
      /** The fields that this event sets. */
      readonly update: ToolCallUpdate;
      /** All fields, with `update` applied. */
      readonly toolCall: ToolCallUpdate;
      /** `toolCall` before this event. Absent for a new call. */
      readonly previous?: ToolCallUpdate;
    }
  /** A question that requires a role has no events. */
  | { readonly type: "question_opened"; readonly messageId: MessageId; readonly question: Question }
  | {
      readonly type: "question_closed";
      /** The id of the answer as a message. */
      readonly messageId: MessageId;
      readonly question: Question;
      readonly reason: "answered" | "expired" | "withdrawn" | "run_ended";
      readonly answer?: Answer;
    }
  /** An earlier "always allow" approved `question`, which was not asked. */
  | { readonly type: "question_allowed"; readonly question: Question }
  /** A node has begun to wait for anything other than the caller: a timer, an event, an agent or the holder of a role. */
  | { readonly type: "wait_started" }
  | { readonly type: "plan"; readonly entries: readonly PlanEntry[] }
  | { readonly type: "progress"; readonly text: string }
  /** `usage` is one model call, and `total` is the run's calls so far. */
  | { readonly type: "usage"; readonly usage: Usage; readonly total: UsageTotal }
  | {
      readonly type: "agent_call_started";
      /** Unique among the run's open calls. */
      readonly id: string;
      /** Unique for each call, and the id of a local child's thread and run. */
      readonly childId: string;
      readonly name: string;
      readonly isRemote: boolean;
      readonly prompt: Prompt;
    }
  | {
      readonly type: "agent_call_ended";
      readonly id: string;
      readonly childId: string;
      readonly name: string;
      readonly status: "completed" | "failed" | "cancelled";
    }
  /** The last event of its batch. Before a final status, every message, question and agent call is closed. */
  | {
      readonly type: "status";
      readonly status: RunStatus;
      readonly at: number;
      /** Why a run that has started is `submitted` again: its suspension has ended, or its process has crashed. */
      readonly requeueReason?: "woken" | "crashed";
      readonly failure?: Failure;
      /** Present only with a final status. */
      readonly stopReason?: StopReason;
    }
  /** This process can deliver no more events: it is closing, or its store failed. The run itself may continue. */
  | { readonly type: "lost"; readonly failure: Failure };

export type ClientEventByType<Type extends ClientEvent["type"]> = Extract<ClientEvent, { type: Type }>;

/**
 * Reduces the events from a run's start to its transcript, without retracted content. A message's text is one delta at
 * the position of its first, plus one after each suspension, during which another run may have executed. A tool call is
 * one event with its latest fields, at the position of its first.
 */
export function compactClientEvents(events: readonly ClientEvent[]): ClientEvent[] {
  const output: (ClientEvent | undefined)[] = [];
  /** For each message, the indexes in `output` of its content. */
  const contentIndexes = new Map<MessageId, number[]>();
  const toolCallIndexes = new Map<string, number>();
  let suspensionIndex = -1;
  const addContent = (event: ClientEvent & { readonly messageId: MessageId }, index = output.length): void => {
    contentIndexes.getOrInsert(event.messageId, []).push(index);
    output[index] = event;
  };
  const removeContent = (messageId: MessageId): void => {
    for (const index of contentIndexes.get(messageId) ?? []) output[index] = undefined;
    contentIndexes.delete(messageId);
  };
  for (const event of events) {
    switch (event.type) {
      case "message_delta": {
        const index = contentIndexes.get(event.messageId)?.at(-1) ?? -1;
        const previous = index > suspensionIndex ? output[index] : undefined;
        if (previous?.type === "message_delta") output[index] = { ...event, text: previous.text + event.text };
        else addContent(event);
        break;
      }
      case "message_replace": {
        const firstIndex = contentIndexes.get(event.messageId)?.[0];
        removeContent(event.messageId);
        if (event.text !== "") addContent({ ...event, type: "message_delta" }, firstIndex);
        break;
      }
      case "artifact":
      case "reply":
        addContent(event);
        break;
      case "content_removed":
        removeContent(event.messageId);
        break;
      case "tool_call": {
        const index = toolCallIndexes.getOrInsert(event.id, output.length);
        output[index] = { ...event, update: event.toolCall, previous: undefined };
        break;
      }
      default:
        if (event.type === "status" && event.status === "suspended") suspensionIndex = output.length;
        output.push(event);
    }
  }
  return output
    .filter((event) => event !== undefined)
    .filter((event) => !("kind" in event) || contentIndexes.has(event.messageId));
}

/** Returns the text of the messages in `events`, which start at the run's start, one message after another. */
export function getReplyText(events: readonly ClientEvent[]): string {
  const textsById = new Map<MessageId, string>();
  for (const event of events) {
    if ((event.type !== "message_delta" && event.type !== "message_replace") || event.kind !== "text") continue;
    const previousText = event.type === "message_delta" ? (textsById.get(event.messageId) ?? "") : "";
    textsById.set(event.messageId, previousText + event.text);
  }
  return [...textsById.values()].join("");
}
