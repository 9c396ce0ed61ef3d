import { hash } from "node:crypto";
import type { Context } from "../core/context.ts";
import type { ProgramRun } from "../core/program.ts";
import { removeEmittedText } from "../core/reply.ts";
import { getMessageText, type Message } from "./messages.ts";

/**
 * Emits the reply text of one run. LangGraph reports a message when a model streams it, when a node returns it, and
 * again for each enclosing subgraph. This class emits each message once, as its own paragraph.
 */
export class ReplyDeduplicator {
  /** The ids of the tool calls that have been reported to the client. */
  readonly reportedToolCallIds = new Set<string>();
  readonly #run: ProgramRun;
  readonly #streamedMessageIds = new Set<string | undefined>();
  readonly #startedTaskKeys = new Set<string>();
  /** The text of each emitted message. In a wide fan-out, this avoids one search of the whole reply per message. */
  readonly #emittedMessageTexts = new Set<string>();
  #streamedText = "";
  /** True after a restart, until `#streamedText` is restored from the run's log. */
  #shouldRestoreText: boolean;
  /** The last emitted chunk. `undefined` before the first chunk and after a retraction. */
  #lastChunk: { readonly messageKey: unknown; readonly text: string } | undefined;

  constructor(run: ProgramRun) {
    this.#run = run;
    this.#shouldRestoreText = run.scope.checkpoint !== undefined;
  }

  /** A second attempt at a task retracts the text of the first, which invalidates the cached text. */
  recordAttempt(taskKey: string): void {
    if (this.#startedTaskKeys.has(taskKey)) {
      this.#lastChunk = undefined;
      this.#emittedMessageTexts.clear();
    }
    this.#startedTaskKeys.add(taskKey);
  }

  recordStreamedMessage({ id }: Message, text: string): void {
    this.#streamedMessageIds.add(id);
    this.#streamedText += text;
  }

  wasStreamed({ id }: Message): boolean {
    return id !== undefined && this.#streamedMessageIds.has(id);
  }

  /**
   * `messageKey` is any value that is identical for all the chunks of one message. A blank line is inserted between
   * two messages, unless there is already whitespace at their boundary.
   */
  emitText(ctx: Context, messageKey: unknown, text: string): void {
    const previous = this.#lastChunk ?? { messageKey: undefined, text: this.#run.getEmittedText() };
    const needsSeparator =
      previous.messageKey !== messageKey && /^\S\S$/.test(previous.text.slice(-1) + text.slice(0, 1));
    ctx.say(needsSeparator ? `\n\n${text}` : text);
    this.#lastChunk = { messageKey, text };
  }

  /** Emits the part of `message`, which a node returned, that neither a model nor a subgraph has already emitted. */
  emitMessage(ctx: Context, message: Message, isFromSubgraph: boolean): void {
    const fullText = getMessageText(message);
    if (!fullText || (isFromSubgraph && this.#wasEmitted(fullText))) return;
    this.#emittedMessageTexts.add(fullText);
    if (this.#shouldRestoreText) {
      this.#streamedText = this.#run.getEmittedText();
      this.#shouldRestoreText = false;
    }
    const newText = removeEmittedText(fullText, this.#streamedText);
    // If only a suffix is new, it continues the streamed message and does not start a paragraph.
    if (newText) this.emitText(ctx, newText === fullText ? message : this.#lastChunk?.messageKey, newText);
  }

  /** Emits a message that middleware has passed. It has its own task, so it is emitted once, even across restarts. */
  emitWithheldMessage(message: Message, isFinalReply: boolean): void {
    if (this.wasStreamed(message) || !getMessageText(message)) return;
    this.recordStreamedMessage(message, "");
    const task = this.#run.beginDetachedTask(`reply-${hash("sha256", String(message.id)).slice(0, 32)}`, "reply");
    if (task.recordedWrites) return;
    // An earlier message may be that of another node, which emitted it before a restart.
    if (isFinalReply || !this.#wasEmitted(getMessageText(message))) this.emitMessage(task.ctx, message, false);
    task.finish([]);
  }

  #wasEmitted(text: string): boolean {
    return this.#emittedMessageTexts.has(text) || this.#run.getEmittedText().includes(text);
  }
}
