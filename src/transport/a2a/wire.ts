import type { Json, JsonObject } from "../../util/json.ts";

// The JSON types of A2A 1.0. Operations use only these, and the 0.3 codec converts them. Serialization omits a field
// whose value is undefined.

/** The index of each name is its protobuf enum number. */
export const ROLES = ["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"] as const;

/** The index of each name is its protobuf enum number. */
export const TASK_STATES = [
  "TASK_STATE_UNSPECIFIED",
  "TASK_STATE_SUBMITTED",
  "TASK_STATE_WORKING",
  "TASK_STATE_COMPLETED",
  "TASK_STATE_FAILED",
  "TASK_STATE_CANCELED",
  "TASK_STATE_INPUT_REQUIRED",
  "TASK_STATE_REJECTED",
  "TASK_STATE_AUTH_REQUIRED",
] as const;

export const AGENT_CARD_PATH = "/.well-known/agent-card.json";

/** The id of the artifact that holds the agent's text output. */
export const REPLY_ARTIFACT_ID = "reply";

/** In a data part, the key whose value is the id of the question that the message answers. */
export const QUESTION_ID_KEY = "graphport/question";

export type Role = (typeof ROLES)[number];
export type TaskState = (typeof TASK_STATES)[number];

/** Has exactly one of `text`, `raw`, `url` and `data`. */
export type WirePart = {
  readonly text?: string;
  readonly raw?: string;
  readonly url?: string;
  readonly data?: Json;
  readonly filename?: string;
  readonly mediaType?: string;
  readonly metadata?: JsonObject;
};

export interface Message {
  readonly messageId: string;
  readonly contextId?: string;
  readonly taskId?: string;
  readonly role: Role;
  readonly parts: readonly WirePart[];
  readonly metadata?: JsonObject;
  readonly extensions?: readonly string[];
  readonly referenceTaskIds?: readonly string[];
}

export interface WireArtifact {
  readonly artifactId: string;
  readonly name?: string;
  readonly description?: string;
  readonly parts: readonly WirePart[];
  readonly metadata?: JsonObject;
}

export interface TaskStatus {
  readonly state: TaskState;
  readonly message?: Message;
  readonly timestamp: string;
}

export interface Task {
  readonly id: string;
  readonly contextId: string;
  readonly status: TaskStatus;
  readonly artifacts?: readonly WireArtifact[];
  readonly history?: readonly Message[];
  readonly metadata?: JsonObject;
}

export interface StatusUpdate {
  readonly taskId: string;
  readonly contextId: string;
  readonly status: TaskStatus;
  readonly metadata?: JsonObject;
}

export interface ArtifactUpdate {
  readonly taskId: string;
  readonly contextId: string;
  readonly artifact: WireArtifact;
  readonly append?: true;
  readonly lastChunk?: true;
}

/** The result of a send, or one event of a stream. */
export type Payload =
  | { readonly task: Task }
  | { readonly message: Message }
  | { readonly statusUpdate: StatusUpdate }
  | { readonly artifactUpdate: ArtifactUpdate };

export interface TaskPage {
  readonly tasks: readonly Task[];
  readonly nextPageToken: string;
  readonly pageSize: number;
  readonly totalSize: number;
}

export interface SendRequest {
  readonly message: Message;
  readonly metadata?: JsonObject;
  readonly configuration?: {
    readonly acceptedOutputModes?: readonly string[];
    readonly returnImmediately?: boolean;
    readonly historyLength?: number;
    readonly taskPushNotificationConfig?: unknown;
  };
}

export interface TaskRequest {
  readonly id: string;
  readonly historyLength?: number;
}

export interface ListRequest {
  readonly contextId?: string;
  readonly status?: TaskState;
  /** Milliseconds since the Unix epoch. */
  readonly statusTimestampAfter?: number;
  readonly pageSize?: number;
  readonly pageToken?: string;
  readonly historyLength?: number;
  readonly includeArtifacts?: boolean;
}

/** Whether a task in `state` progresses without client input. Any other state ends a stream and a blocking send. */
export function isActiveState(state: TaskState): boolean {
  return state === "TASK_STATE_SUBMITTED" || state === "TASK_STATE_WORKING";
}
