import type { Context } from "../core/context.ts";
import type { ToolCallUpdate } from "../core/output.ts";
import type { Task } from "../core/program.ts";
import { type Json, tryParseJson } from "../util/json.ts";
import { toDisplayText } from "./json.ts";
import { getMessageText, type Message, type ToolCall } from "./messages.ts";

/** Sends an update for one tool call to the client. By default, an update that has a `status` is the last. */
export type ToolCallUpdater = (update: ToolCallUpdate, isLast?: boolean) => void;

/** A tool call that required approval. `key` is the key that was passed to `ctx.approve`. */
export interface ReviewedToolCall {
  readonly key: string;
  readonly call: ToolCall;
}

/** The limit on the result text that a client receives, in UTF-16 code units. The model receives the full text. */
const MAX_RESULT_LENGTH = 20_000;

/**
 * Reports the tool calls of a run. The updates of a call that required approval are sent under the task and key of
 * that approval, so that the client sees one tool call and not two.
 */
export class ToolCallTracker {
  /** The task that asked for the latest approvals. It stays open until each reviewed call has a result. */
  #approvalTask: Task | undefined;
  #unstartedCalls: ReviewedToolCall[] = [];
  #unfinishedCallCount = 0;

  /** Takes ownership of `approvalTask`, which has already reported `calls` to the client. */
  trackReviewedCalls(approvalTask: Task, calls: readonly ReviewedToolCall[]): void {
    this.#approvalTask = approvalTask;
    this.#unstartedCalls = [...calls];
    this.#unfinishedCallCount = calls.length;
    if (calls.length === 0) this.finishApprovalTask();
  }

  /** Reports the reviewed calls that have not started as failed, since the graph has paused again without them. */
  abandonReviewedCalls(): void {
    for (const { key } of this.#unstartedCalls) this.#approvalTask?.ctx.tool(key, { status: "failed" });
    this.finishApprovalTask();
  }

  finishApprovalTask(): void {
    // A tool may return after its run was aborted.
    if (!this.#approvalTask?.ctx.signal.aborted) this.#approvalTask?.finish([]);
    this.#approvalTask = undefined;
    this.#unstartedCalls = [];
  }

  /** Reports a new call through `sendUpdate` under `key`, unless `call` continues a reviewed call. */
  startCall(sendUpdate: Context["tool"], key: string, call: ToolCall): ToolCallUpdater {
    const approvalTask = this.#approvalTask;
    const reviewedCall = this.#takeReviewedCall(call);
    const request = { name: String(call.name ?? "tool"), id: typeof call.id === "string" ? call.id : undefined };
    if (!approvalTask || !reviewedCall) {
      sendUpdate(key, { title: request.name, input: toToolInput(call.args), call: request, status: "running" });
      return (update) => sendUpdate(key, update);
    }
    return (update, isLast = update.status !== undefined) => {
      approvalTask.ctx.tool(reviewedCall.key, { ...update, call: request });
      if (!isLast || approvalTask !== this.#approvalTask) return;
      this.#unfinishedCallCount--;
      if (this.#unfinishedCallCount === 0) this.finishApprovalTask();
    };
  }

  /** A request of `humanInTheLoopMiddleware` has no tool call id, so calls are matched by name and arguments. */
  #takeReviewedCall({ name, args }: ToolCall): ReviewedToolCall | undefined {
    const index = this.#unstartedCalls.findIndex(
      ({ call }) => call.name === name && JSON.stringify(call.args) === JSON.stringify(args),
    );
    return index < 0 ? undefined : this.#unstartedCalls.splice(index, 1)[0];
  }
}

/** `output` is a tool message, or any value if the tool was called by a node rather than by a model. */
export function toResultUpdate(output: unknown): ToolCallUpdate {
  // The text of a failed call may come from an exception, so only the model receives it.
  if ((output as Message)?.status === "error") return { status: "failed" };
  return { status: "completed", ...toContentUpdate(output) };
}

export function toContentUpdate(output: unknown): ToolCallUpdate {
  const text = (output as Message)?.tool_call_id ? getMessageText(output as Message) : toDisplayText(output);
  return text ? { content: [{ type: "text", text: truncateResult(text) }] } : {};
}

/** Arguments that cannot be serialized must not fail the call. */
function toToolInput(args: unknown): Json | undefined {
  return tryParseJson(toDisplayText([args]))?.[0 as never];
}

function truncateResult(text: string): string {
  if (text.length <= MAX_RESULT_LENGTH) return text;
  // Drops half of a surrogate pair that was split at the limit.
  return `${text.slice(0, MAX_RESULT_LENGTH).replace(/\p{Surrogate}$/u, "")}…`;
}
