import * as v from "valibot";
import { type ErrorCode, GraphportError, hasCode } from "../core/errors.ts";
import { encodeV03Part } from "../transport/a2a/part-codecs.ts";
import { AGENT_CARD_PATH, type Message } from "../transport/a2a/wire.ts";
import { toSingleLine } from "../transport/jsonrpc/params.ts";
import { isPlainObject } from "../util/json.ts";
import { HttpClient, type HttpClientOptions, type JsonRequest, type JsonResponse } from "./http-client.ts";
import {
  agentCardSchema,
  errorResponseSchema,
  parseResponse,
  type RemoteTask,
  type ResponseSchemas,
  type SendResult,
  taskPageSchema,
  V1_SCHEMAS,
  V03_SCHEMAS,
} from "./responses.ts";

/** How long a card is used before it is fetched again. */
const CARD_MAX_AGE_MS = 300_000;

/** The supported pairs of binding and version, in order of preference. */
const DIALECTS = ["JSONRPC 1.0", "HTTP+JSON 1.0", "JSONRPC 0.3"] as const;

/** By JSON-RPC code or REST reason. Any other error is classified by its HTTP status. */
const CODES_BY_A2A_ERROR: ReadonlyMap<number | string | undefined, ErrorCode> = new Map(
  (
    [
      [-32001, "TASK_NOT_FOUND", "not_found"],
      [-32002, "TASK_NOT_CANCELABLE", "finished"],
      [-32004, "UNSUPPORTED_OPERATION", "unsupported"],
      [-32005, "CONTENT_TYPE_NOT_SUPPORTED", "invalid_input"],
      [-32601, "METHOD_NOT_FOUND", "unsupported"],
      [-32602, "INVALID_PARAMS", "invalid_input"],
    ] as const
  ).flatMap(([rpcCode, reason, code]) => [rpcCode, reason].map((key) => [key, code] as const)),
);

const CODES_BY_STATUS: Readonly<Record<number, ErrorCode>> = {
  400: "invalid_input",
  401: "not_allowed",
  403: "not_allowed",
  408: "timeout",
  429: "overloaded",
  501: "unsupported",
  502: "unavailable",
  503: "unavailable",
  504: "unavailable",
};

const RPC_INTERNAL_ERROR = -32603;

interface Endpoint {
  readonly dialect: (typeof DIALECTS)[number];
  readonly url: URL;
  readonly tenant: string | undefined;
}

/** One operation, in the terms of each dialect. */
interface Operation {
  readonly method: string;
  readonly params: object;
  readonly rest: { readonly path: string; readonly query?: Record<string, string>; readonly body?: object };
  /** Absent if 0.3 lacks the operation. */
  readonly v03?: { readonly method: string; readonly params?: object };
  readonly headers?: Record<string, string>;
}

/** The A2A operations of one remote agent, on the endpoint that its card names. */
export class A2AConnection {
  readonly #httpClient: HttpClient;
  readonly #cardUrl: URL;
  #endpoint: Promise<Endpoint> | undefined;
  #cardExpiresAt = 0;

  constructor(options: HttpClientOptions) {
    const { url } = options;
    this.#httpClient = new HttpClient(options);
    this.#cardUrl = url.pathname.endsWith(".json") ? url : appendPath(url, AGENT_CARD_PATH);
  }

  /** Does not wait for the task. The message's id is also its `Idempotency-Key`. */
  async sendMessage(message: Message): Promise<SendResult> {
    const params = { message, configuration: { returnImmediately: true } };
    const v03Message = { ...message, kind: "message", role: "user", parts: message.parts.map(encodeV03Part) };
    const { result, schemas } = await this.#callOperation({
      method: "SendMessage",
      params,
      rest: { path: "/message:send", body: params },
      v03: { method: "message/send", params: { message: v03Message, configuration: { blocking: false } } },
      headers: { "idempotency-key": message.messageId },
    });
    return parseResponse(schemas.sendResult, result, "result");
  }

  async getTask(id: string, historyLength: number): Promise<RemoteTask> {
    const { result, schemas } = await this.#callOperation({
      method: "GetTask",
      params: { id, historyLength },
      rest: { path: `/tasks/${encodeURIComponent(id)}`, query: { historyLength: String(historyLength) } },
      v03: { method: "tasks/get" },
    });
    return parseResponse(schemas.task, result, "task");
  }

  async cancelTask(id: string): Promise<void> {
    await this.#callOperation({
      method: "CancelTask",
      params: { id },
      rest: { path: `/tasks/${encodeURIComponent(id)}:cancel`, body: {} },
      v03: { method: "tasks/cancel" },
    });
  }

  /** Resolves to `undefined` if the context has no task, or if the server cannot list tasks. */
  async findTaskId(contextId: string): Promise<string | undefined> {
    try {
      const { result } = await this.#callOperation({
        method: "ListTasks",
        params: { contextId, pageSize: 1, historyLength: 0 },
        rest: { path: "/tasks", query: { contextId, pageSize: "1", historyLength: "0" } },
      });
      const { tasks } = parseResponse(taskPageSchema, result, "list of tasks");
      return tasks.find((task) => task.contextId === contextId)?.id;
    } catch (error) {
      if (hasCode(error, "unavailable", "timeout", "overloaded")) throw error;
      return undefined;
    }
  }

  async #callOperation(operation: Operation): Promise<{ result: unknown; schemas: ResponseSchemas }> {
    const endpoint = await this.#getEndpoint();
    const request = buildRequest(endpoint, operation);
    try {
      const body = getResponseBody(await this.#httpClient.sendRequest(request));
      const result = endpoint.dialect === "HTTP+JSON 1.0" ? body : body.result;
      return { result, schemas: endpoint.dialect === "JSONRPC 0.3" ? V03_SCHEMAS : V1_SCHEMAS };
    } catch (error) {
      // The agent may come back at another endpoint.
      if (hasCode(error, "unavailable", "timeout")) this.#endpoint = undefined;
      throw error;
    }
  }

  #getEndpoint(): Promise<Endpoint> {
    if (!this.#endpoint || performance.now() > this.#cardExpiresAt) {
      this.#cardExpiresAt = performance.now() + CARD_MAX_AGE_MS;
      this.#endpoint = this.#fetchEndpoint().catch((error) => {
        this.#endpoint = undefined;
        throw error;
      });
    }
    return this.#endpoint;
  }

  async #fetchEndpoint(): Promise<Endpoint> {
    const url = this.#cardUrl;
    const response = await this.#httpClient.sendRequest({ url, headers: { "a2a-version": "1.0" } });
    if (response.status === 404) {
      throw new GraphportError("failed", `There is no agent card at ${url.origin}${url.pathname}.`);
    }
    return selectEndpoint(parseResponse(agentCardSchema, getResponseBody(response), "agent card"), response.url);
  }
}

function selectEndpoint(card: v.InferOutput<typeof agentCardSchema>, cardUrl: URL): Endpoint {
  const v03Interfaces = [{ url: card.url, transport: card.preferredTransport }, ...card.additionalInterfaces];
  const candidates = [
    ...card.supportedInterfaces.map(({ url, protocolBinding, protocolVersion = "1.0", tenant }) => {
      const version = protocolVersion.startsWith("1.") ? "1.0" : protocolVersion.split(".", 2).join(".");
      return { url, tenant, dialect: `${protocolBinding} ${version}` };
    }),
    ...v03Interfaces.map(({ url, transport = "JSONRPC" }) => ({ url, tenant: undefined, dialect: `${transport} 0.3` })),
  ];
  for (const dialect of DIALECTS) {
    const candidate = candidates.find((item) => item.dialect === dialect && item.url !== undefined);
    const url = candidate?.url === undefined ? null : URL.parse(candidate.url, cardUrl);
    if (url) return { dialect, url, tenant: candidate?.tenant };
  }
  throw new GraphportError("unsupported", `Its card lists none of these interfaces: ${DIALECTS.join(", ")}.`);
}

function buildRequest({ dialect, url, tenant }: Endpoint, operation: Operation): JsonRequest {
  const { method, params, rest, v03 } = operation;
  const headers = { "a2a-version": dialect === "JSONRPC 0.3" ? "0.3" : "1.0", ...operation.headers };
  const envelope = { jsonrpc: "2.0", id: 1 };
  switch (dialect) {
    case "JSONRPC 1.0":
      return { url, headers, body: { ...envelope, method, params: { ...params, tenant } } };
    case "JSONRPC 0.3":
      if (!v03) throw new GraphportError("unsupported", `A2A 0.3 has no ${method}.`);
      return { url, headers, body: { ...envelope, params, ...v03 } };
    case "HTTP+JSON 1.0": {
      const restUrl = appendPath(url, tenant === undefined ? rest.path : `/${encodeURIComponent(tenant)}${rest.path}`);
      for (const [name, value] of Object.entries(rest.query ?? {})) restUrl.searchParams.set(name, value);
      return { url: restUrl, headers, body: rest.body };
    }
  }
}

function appendPath(baseUrl: URL, path: string): URL {
  const url = new URL(baseUrl);
  url.pathname = url.pathname.replace(/\/+$/, "") + path;
  return url;
}

/** Throws unless `response` is a successful one with a JSON object. */
function getResponseBody({ status, url, body, wereHeadersWithheld }: JsonResponse): Record<string, unknown> {
  const parsedError = v.safeParse(errorResponseSchema, body);
  const error = parsedError.success ? parsedError.output.error : undefined;
  if (!error && status < 300) {
    if (isPlainObject(body)) return body;
    throw new GraphportError("failed", `The response of ${url.origin} is not a JSON object.`);
  }
  const reason = error?.details.find((detail) => detail.reason !== undefined)?.reason;
  const code = CODES_BY_A2A_ERROR.get(error?.code) ?? CODES_BY_A2A_ERROR.get(reason) ?? CODES_BY_STATUS[status];
  const summary = `${url.origin} responded with ${status < 300 ? `the error ${error?.code}` : `HTTP ${status}`}`;
  const cause = error?.message ? `: ${toSingleLine(error.message)}` : ".";
  const hint = code === "not_allowed" && wereHeadersWithheld ? " `headers` are sent only to the origin of `url`." : "";
  const isServerError = status >= 500 || error?.code === RPC_INTERNAL_ERROR;
  throw new GraphportError(code ?? "failed", summary + cause + hint, { retryable: code ? undefined : isServerError });
}
