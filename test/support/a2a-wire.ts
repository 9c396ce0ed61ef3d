import { randomUUID } from "node:crypto";
import { EventSourceParserStream } from "eventsource-parser/stream";

/** The URL of one server, or the URLs of its replicas. */
export type ServerUrls = string | readonly string[];

/** Returns the first URL, and a `fetch` that sends requests to `serverUrls` round-robin, ignoring their own origin. */
export function createRoundRobinFetch(serverUrls: ServerUrls, defaultHeaders: Record<string, string> = {}) {
  const urls = [serverUrls].flat();
  let requestCount = 0;
  const fetchNextServer: typeof fetch = (input, init) => {
    const { pathname, search } = new URL(String(input));
    const headers = new Headers(defaultHeaders);
    for (const [name, value] of new Headers(init?.headers)) headers.set(name, value);
    const serverUrl = urls[requestCount % urls.length];
    requestCount++;
    return fetch(new URL(pathname + search, serverUrl), { ...init, headers });
  };
  return { url: urls[0] as string, fetch: fetchNextServer };
}

/** Builds a 1.0 user message. `content` is a string or an array of parts. */
export function buildUserMessage(content, fields = {}) {
  const parts = typeof content === "string" ? [{ text: content }] : content;
  return { messageId: randomUUID(), role: "ROLE_USER", parts, ...fields };
}

export const joinPartsText = (parts = []) => parts.map((part) => part.text ?? "").join("");

/** Returns the concatenated text of a task's artifacts. */
export const getTaskText = (task) => joinPartsText(task.artifacts?.flatMap(({ parts }) => parts));

/** Returns the state of a task or status update of either version in its 0.3 spelling, such as "input-required". */
export const getTaskState = ({ status }) => status.state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");

/** Yields the server-sent events of `response`, with `data` parsed as JSON. */
export async function* readSseEvents(response: Response) {
  const events = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  for await (const { id, event, data } of events) yield { id, type: event, data: JSON.parse(data) };
}

/** Applies a stream's 1.0 payloads in order and returns the resulting task. Appended text is concatenated. */
export function reduceToTask(payloads) {
  let task = {};
  for (const { task: snapshot, statusUpdate, artifactUpdate } of structuredClone(payloads)) {
    if (snapshot) task = snapshot;
    if (statusUpdate) Object.assign(task, { status: statusUpdate.status, metadata: statusUpdate.metadata });
    if (!artifactUpdate) continue;
    const { artifact, append } = artifactUpdate;
    task.artifacts ??= [];
    const index = task.artifacts.findIndex(({ artifactId }) => artifactId === artifact.artifactId);
    if (append) task.artifacts[index].parts[0].text += joinPartsText(artifact.parts);
    else if (index === -1) task.artifacts.push(artifact);
    else task.artifacts[index] = artifact;
  }
  return task;
}

/** A raw JSON-RPC client, for requests that the official clients cannot send and fields that they do not expose. */
export function createA2ARpcClient(serverUrls: ServerUrls, headers: Record<string, string> = { "a2a-version": "1.0" }) {
  const { url, fetch } = createRoundRobinFetch(serverUrls, { "content-type": "application/json", ...headers });
  const post = (method, params, init = {}) =>
    fetch(url, { method: "POST", body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }), ...init });
  const call = async (method, params?, init?) => (await post(method, params, init)).json();
  const getResult = async (method, params?, init?) => {
    const { result, error } = await call(method, params, init);
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  };
  return {
    /** Resolves to the HTTP response. */
    post,
    /** Resolves to the JSON-RPC response. */
    call,
    /** Resolves to the JSON-RPC result, or rejects with the JSON-RPC error. */
    getResult,
    /** Resolves to the JSON-RPC error code, or to `undefined` on success. */
    getErrorCode: async (method, params?) => (await call(method, params)).error?.code,
    /** Calls SendMessage and resolves to the task. */
    send: async (content, fields?, configuration?) =>
      (await getResult("SendMessage", { message: buildUserMessage(content, fields), configuration })).task,
    /** Calls GetTask. */
    get: (id) => getResult("GetTask", { id }),
    /** Yields each event's result or `error`, with its SSE id as `eventId`. */
    async *stream(method, params, init?) {
      for await (const { id, data } of readSseEvents(await post(method, params, init))) {
        yield { ...data.result, error: data.error, eventId: id };
      }
    },
  };
}
