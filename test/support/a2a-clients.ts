import { Message, SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import * as sdkV1 from "@a2a-js/sdk/client";
import * as sdkV03 from "a2a-sdk-v03/client";
import {
  buildUserMessage,
  createRoundRobinFetch,
  getTaskState,
  getTaskText,
  joinPartsText,
  type ServerUrls,
} from "./a2a-wire.ts";

/** A task, message or update in a form that is the same for every protocol version. */
export interface NormalizedPayload {
  readonly kind: "task" | "message" | "status-update" | "artifact-update";
  /** The task id. */
  readonly id?: string;
  readonly contextId: string;
  readonly state?: string;
  /** The text of a task's artifacts, of an update's artifact or of a message. */
  readonly text: string;
  readonly statusText: string;
  readonly history?: string[];
  readonly metadata?: Record<string, unknown>;
}

export interface SendOptions {
  readonly taskId?: string;
  readonly contextId?: string;
  /** Whether to block until the task ends or pauses. Default: true. */
  readonly wait?: boolean;
  readonly historyLength?: number;
  readonly headers?: Record<string, string>;
}

/** A common interface for the official clients. Methods reject with the error classes of the underlying SDK. */
export interface A2AClient {
  send(text: string, options?: SendOptions): Promise<NormalizedPayload>;
  stream(text: string, options?: SendOptions): AsyncGenerator<NormalizedPayload>;
  get(id: string, historyLength?: number): Promise<NormalizedPayload>;
  cancel(id: string): Promise<NormalizedPayload>;
  subscribe(id: string): AsyncGenerator<NormalizedPayload>;
}

type ClientFactory = (urls: ServerUrls, defaultHeaders?: Record<string, string>) => Promise<A2AClient>;

const AGENT_CARD_PATH = ".well-known/agent-card.json";

/** Maps the wrapper key of a 1.0 stream event to its 0.3 `kind`. */
const KINDS_BY_PAYLOAD_KEY = {
  task: "task",
  message: "message",
  statusUpdate: "status-update",
  artifactUpdate: "artifact-update",
};

function normalizePayload(payload, kind = payload.kind): NormalizedPayload {
  return {
    kind,
    id: payload.id ?? payload.taskId,
    contextId: payload.contextId,
    state: payload.status && getTaskState(payload),
    text: getTaskText(payload) + joinPartsText((payload.artifact ?? payload).parts),
    statusText: joinPartsText(payload.status?.message?.parts),
    history: payload.history?.map(({ parts }) => joinPartsText(parts)),
    metadata: payload.metadata,
  };
}

async function* mapEvents(events, transform) {
  for await (const event of events) yield transform(event);
}

/** Creates the official 1.x client from the agent card, restricted to the binding of `TransportFactory`. */
export async function createV1Client(urls: ServerUrls, TransportFactory, defaultHeaders?): Promise<A2AClient> {
  const { url, fetch: fetchImpl } = createRoundRobinFetch(urls, defaultHeaders);
  const transports = [new TransportFactory({ fetchImpl })];
  const cardResolver = new sdkV1.DefaultAgentCardResolver({ fetchImpl });
  const client = await new sdkV1.ClientFactory({ transports, cardResolver }).createFromUrl(`${url}/`);
  const normalizeTask = (task) => normalizePayload(Task.toJSON(task), "task");
  const normalizeEvent = (event) => {
    const [[key, payload]] = Object.entries(StreamResponse.toJSON(event));
    return normalizePayload(payload, KINDS_BY_PAYLOAD_KEY[key]);
  };
  const buildSendArguments = (text, { taskId, contextId, wait, historyLength, headers }: SendOptions = {}) => {
    const configuration = { returnImmediately: wait === false, historyLength };
    const request = SendMessageRequest.fromJSON({
      message: buildUserMessage(text, { taskId, contextId }),
      configuration,
    });
    return [request, { serviceParameters: headers }] as const;
  };
  return {
    async send(text, options) {
      const result = await client.sendMessage(...buildSendArguments(text, options));
      return "status" in result ? normalizeTask(result) : normalizePayload(Message.toJSON(result), "message");
    },
    stream: (text, options) =>
      mapEvents(client.sendMessageStream(...buildSendArguments(text, options)), normalizeEvent),
    get: async (id, historyLength) => normalizeTask(await client.getTask({ tenant: "", id, historyLength })),
    cancel: async (id) => normalizeTask(await client.cancelTask({ tenant: "", id, metadata: undefined })),
    subscribe: (id) => mapEvents(client.resubscribeTask({ tenant: "", id }), normalizeEvent),
  };
}

/** Creates the official 0.3 client from the agent card. */
async function createV03Client(urls: ServerUrls, defaultHeaders): Promise<A2AClient> {
  const { url, fetch: fetchImpl } = createRoundRobinFetch(urls, defaultHeaders);
  const transports = [new sdkV03.JsonRpcTransportFactory({ fetchImpl })];
  const cardResolver = new sdkV03.DefaultAgentCardResolver({ fetchImpl });
  const client = await new sdkV03.ClientFactory({ transports, cardResolver }).createFromUrl(`${url}/`, AGENT_CARD_PATH);
  const buildSendArguments = (text, { taskId, contextId, wait, historyLength, headers }: SendOptions = {}) => {
    const message = buildUserMessage([{ kind: "text", text }], { kind: "message", role: "user", taskId, contextId });
    return [{ message, configuration: { blocking: wait, historyLength } }, { serviceParameters: headers }] as const;
  };
  return {
    send: async (text, options) => normalizePayload(await client.sendMessage(...buildSendArguments(text, options))),
    stream: (text, options) =>
      mapEvents(client.sendMessageStream(...buildSendArguments(text, options)), normalizePayload),
    get: async (id, historyLength) => normalizePayload(await client.getTask({ id, historyLength })),
    cancel: async (id) => normalizePayload(await client.cancelTask({ id })),
    subscribe: (id) => mapEvents(client.resubscribeTask({ id }), normalizePayload),
  };
}

/** A factory for each official client, by version and binding. `defaultHeaders` are sent with every request. */
export const a2aClientFactories: Record<string, ClientFactory> = {
  "1.0 JSON-RPC": (urls, defaultHeaders) => createV1Client(urls, sdkV1.JsonRpcTransportFactory, defaultHeaders),
  "1.0 REST": (urls, defaultHeaders) => createV1Client(urls, sdkV1.RestTransportFactory, defaultHeaders),
  "0.3": createV03Client,
};
