// Schemas for what a remote agent sends. They output the 1.0 shapes, with only the fields that the client reads.
import * as v from "valibot";
import { GraphportError } from "../core/errors.ts";
import { v1PartSchema, v03PartSchema } from "../transport/a2a/part-codecs.ts";
import {
  createEnumSchema,
  createObjectSchema,
  jsonObjectSchema,
  optionalStringSchema,
  type Schema,
} from "../transport/a2a/proto-json.ts";
import { TASK_STATES, type TaskState, type WireArtifact, type WirePart } from "../transport/a2a/wire.ts";
import { toViolation } from "../transport/jsonrpc/params.ts";
import type { JsonObject } from "../util/json.ts";

/** A task's ids are stored in each handle. */
const MAX_ID_LENGTH = 2048;

export interface RemoteMessage {
  readonly messageId?: string;
  readonly role?: unknown;
  readonly parts: readonly WirePart[];
}

export interface RemoteTask {
  readonly id: string;
  readonly contextId?: string;
  readonly status: { readonly state: TaskState; readonly message?: RemoteMessage; readonly timestamp?: string };
  readonly artifacts: readonly Partial<WireArtifact>[];
  readonly history: readonly RemoteMessage[];
  readonly metadata?: JsonObject;
}

/** Has exactly one of its fields. */
export interface SendResult {
  readonly task?: RemoteTask;
  readonly message?: RemoteMessage;
}

export interface ResponseSchemas {
  readonly task: Schema<RemoteTask>;
  readonly sendResult: Schema<SendResult>;
}

const idSchema = v.pipe(v.string(), v.maxLength(MAX_ID_LENGTH));

function createArraySchema<T>(itemSchema: Schema<T>): v.OptionalSchema<Schema<T[]>, readonly []> {
  return v.optional(v.array(itemSchema) as Schema<T[]>, []);
}

function createResponseSchemas(partSchema: Schema<WirePart>, stateSchema: Schema<TaskState>): ResponseSchemas {
  const parts = createArraySchema(partSchema);
  const metadata = v.optional(jsonObjectSchema);
  const message = createObjectSchema({ messageId: optionalStringSchema, role: v.optional(v.unknown()), parts });
  const artifact = createObjectSchema({
    artifactId: optionalStringSchema,
    name: optionalStringSchema,
    description: optionalStringSchema,
    parts,
    metadata,
  });
  const task = createObjectSchema({
    id: v.pipe(idSchema, v.nonEmpty("must not be empty")),
    contextId: v.optional(idSchema),
    status: createObjectSchema({
      state: v.optional(stateSchema, "TASK_STATE_UNSPECIFIED"),
      message: v.optional(message),
      timestamp: optionalStringSchema,
    }),
    artifacts: createArraySchema(artifact),
    history: createArraySchema(message),
    metadata,
  });
  const sendResult = v.pipe(
    createObjectSchema({ task: v.optional(task), message: v.optional(message) }),
    v.check((result) => !result.task !== !result.message, "must have exactly one of task and message"),
  );
  return { task, sendResult };
}

export const V1_SCHEMAS: ResponseSchemas = createResponseSchemas(v1PartSchema, createEnumSchema(TASK_STATES));

const v03StateSchema = v.pipe(
  v.string(),
  v.transform((state): unknown => {
    const name = state.replace(/^TASK_STATE_/, "").replace("unknown", "unspecified");
    return `TASK_STATE_${name.toUpperCase().replace("-", "_")}`;
  }),
  createEnumSchema(TASK_STATES),
);

const v03Schemas = createResponseSchemas(v03PartSchema, v03StateSchema);

export const V03_SCHEMAS: ResponseSchemas = {
  task: v03Schemas.task,
  sendResult: v.pipe(
    jsonObjectSchema,
    v.transform((result): unknown => (result.kind === "message" ? { message: result } : { task: result })),
    v03Schemas.sendResult,
  ),
};

export const taskPageSchema = createObjectSchema({ tasks: createArraySchema(V1_SCHEMAS.task) });

/** The fields of a 1.0 or a 0.3 card that name its endpoints. */
export const agentCardSchema = createObjectSchema({
  supportedInterfaces: createArraySchema(
    createObjectSchema({
      url: v.string(),
      protocolBinding: optionalStringSchema,
      protocolVersion: optionalStringSchema,
      tenant: optionalStringSchema,
    }),
  ),
  url: optionalStringSchema,
  preferredTransport: optionalStringSchema,
  additionalInterfaces: createArraySchema(createObjectSchema({ url: v.string(), transport: optionalStringSchema })),
});

/** The error of either binding. In REST, `code` is the HTTP status, and an item of `details` has the reason. */
export const errorResponseSchema = v.object({
  error: v.object({
    code: v.fallback(v.number(), 0),
    message: v.fallback(v.string(), ""),
    details: v.fallback(v.array(v.object({ reason: v.optional(v.string()) })), []),
  }),
});

/** `label` names the value in the error message. */
export function parseResponse<T>(schema: Schema<T>, value: unknown, label: string): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const { field, description } = toViolation(result.issues[0]);
  throw new GraphportError("failed", `It sent an invalid ${label}: ${field && `${field}: `}${description}.`);
}

/** In 1.0, a role is a name or an enum number. */
export function isAgentMessage({ role }: RemoteMessage): boolean {
  return role === "ROLE_AGENT" || role === 2 || role === "agent";
}
