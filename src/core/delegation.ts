import { type Artifact, getText, type Part, type Prompt } from "./content.ts";
import type { Failure } from "./errors.ts";
import type { Answer, Question } from "./question.ts";

/** The result of `ctx.callAgent`. */
export interface AgentReply {
  readonly text: string;
  readonly artifacts: readonly Artifact[];
}

/** The state of the run, or remote task, that one `ctx.callAgent` started. */
export interface CallState {
  /** Identifies that run or task to its `AgentClient`. It is stored, so it must hold no credential. It may change. */
  readonly handle: string;
  /** The open questions for the caller. A question that is asked again has a new id. `undefined` means unchanged. */
  readonly questions: readonly Question[] | undefined;
  readonly progress?: string;
  /** At most one of these is present, once the call has ended. */
  readonly reply?: AgentReply;
  readonly failure?: Failure;
  /** With `failure`: whether the run or task may still be open. */
  readonly needsCancel?: boolean;
}

export interface CallAnswer {
  readonly questionId: string;
  readonly answer: Answer;
  readonly principal: string;
  readonly idempotencyKey: string;
}

/** Drives calls to one agent. Any method may be repeated after a crash, and a retryable `GraphportError` is retried. */
export interface AgentClient {
  /** `callId` is the same in every repetition, and must not start a second run. */
  start(callId: string, prompt: Prompt): Promise<CallState>;
  read(handle: string): Promise<CallState>;
  /** Does nothing if the question is no longer open. Resolves to the next handle. */
  answer(handle: string, answer: CallAnswer): Promise<string>;
  /** `handle` is absent if the result of `start` was never stored. Does nothing if the call has ended. */
  cancel(callId: string, handle: string | undefined): Promise<void>;
}

/** An agent in another process, which `remoteAgent` creates. */
export interface RemoteAgent {
  readonly name: string;
  readonly description?: string;
  readonly url: string;
  /** Credentials are never stored, so after a restart they can only come from the calling agent's `agents`. */
  readonly hasCredentials: boolean;
  connect(): Promise<AgentClient>;
}

/** What `ctx.callAgent` needs of its target: an agent of `agent({ agents })`, or a remote agent. */
export type CallTarget =
  RemoteAgent | { readonly name: string; readonly description?: string; readonly program: object };

/** `messageParts` are those of a direct reply. Its text is the default for `text`, and its other parts are an artifact. */
export function toAgentReply(text: string, artifacts: readonly Artifact[], messageParts: readonly Part[]): AgentReply {
  const parts = messageParts.filter(({ type }) => type !== "text");
  return { text: text || getText(messageParts), artifacts: parts.length > 0 ? [...artifacts, { parts }] : artifacts };
}

export function isRemoteAgent(target: object): target is RemoteAgent {
  return "connect" in target;
}

export function isCallTarget(value: unknown): value is CallTarget {
  if (typeof value !== "object" || value === null) return false;
  return "name" in value && typeof value.name === "string" && ("program" in value || isRemoteAgent(value));
}
