import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { validateMessagesOnFinish } from "../support/acp-schema.ts";
import { waitUntil } from "../support/wait-until.ts";

export const createRequest = (id, method: string, params: unknown = {}) => ({ jsonrpc: "2.0", id, method, params });
export const createPromptParams = (sessionId: string, text: string) => ({
  sessionId,
  prompt: [{ type: "text", text }],
});

export const INITIALIZE_REQUEST = createRequest(0, "initialize", { protocolVersion: 1 });
export const NEW_SESSION_PARAMS = { cwd: "/work", mcpServers: [] };

/**
 * A minimal JSON-RPC client, for messages that the official client cannot send or does not expose. The test fails if a
 * received message violates the schema.
 */
function createRawClient<T>(writeMessage: (message) => T) {
  const received = [];
  const recordSentMessage = validateMessagesOnFinish(received);
  let lastRequestId = 0;
  const send = (message): T => {
    recordSentMessage(message);
    return writeMessage(message);
  };
  const waitForId = (id) => waitUntil(() => received.find((message) => message.id === id && !message.method));
  const request = async (method: string, params: unknown = {}) => {
    lastRequestId++;
    const id = lastRequestId;
    await send(createRequest(id, method, params));
    return waitForId(id);
  };
  return {
    received,
    send,
    request,
    /** Lets the schema check validate the response to a request that the test writes without `send`. */
    recordRequest: (message) => recordSentMessage(message),
    waitForResponse: (id) => waitForId(id),
    newSession: async (): Promise<string> => (await request("session/new", NEW_SESSION_PARAMS)).result.sessionId,
    /** Returns the concatenated text of all received updates. */
    getText: () => received.map(({ params }) => params?.update?.content?.text ?? "").join(""),
  };
}

export function createRawStdioClient({ stdin, stdout }) {
  const client = createRawClient((message) => stdin.write(`${JSON.stringify(message)}\n`));
  createInterface({ input: stdout }).on("line", (line) => client.received.push(JSON.parse(line)));
  return client;
}

/** Opens a WebSocket connection and initializes it. `closed` resolves to the close code. */
export async function connectRawWebSocket(baseUrl: string, options = {}) {
  const socket = new WebSocket(`${baseUrl}/acp`, options);
  onTestFinished(() => socket.terminate());
  const client = createRawClient((message) => socket.send(JSON.stringify(message)));
  socket.on("message", (data) => client.received.push(JSON.parse(String(data))));
  const [[response]] = await Promise.all([once(socket, "upgrade"), once(socket, "open")]);
  const closed = new Promise((resolve) => socket.on("error", () => {}).on("close", resolve));
  client.send(INITIALIZE_REQUEST);
  await client.waitForResponse(0);
  return { ...client, socket, closed, id: response.headers["acp-connection-id"], tcpSocket: response.socket };
}

interface RawHttpOptions {
  headers?: Record<string, string>;
  /** Whether to open the connection's event stream. Default: true. */
  hasConnectionStream?: boolean;
}

/** Opens a Streamable HTTP connection and initializes it. */
export async function connectRawHttp(baseUrl: string, options: RawHttpOptions = {}) {
  const fetchEndpoint = (method: string, headers = {}, body?: unknown, signal?: AbortSignal) =>
    fetch(`${baseUrl}/acp`, {
      method,
      headers: { "content-type": "application/json", accept: "text/event-stream", ...options.headers, ...headers },
      body: typeof body === "object" ? JSON.stringify(body) : (body as string),
      signal,
    });
  const connectionId = (await fetchEndpoint("POST", {}, INITIALIZE_REQUEST)).headers.get("acp-connection-id");
  const buildIdHeaders = (sessionId?: string) => ({
    "acp-connection-id": connectionId,
    ...(sessionId && { "acp-session-id": sessionId }),
  });
  const client = createRawClient((message) =>
    fetchEndpoint("POST", buildIdHeaders(message.params?.sessionId), message),
  );

  /** Opens the event stream of a session, or without `sessionId` of the connection. */
  const openEventStream = async (sessionId?: string) => {
    const abortController = new AbortController();
    onTestFinished(() => abortController.abort());
    const { status, body } = await fetchEndpoint("GET", buildIdHeaders(sessionId), undefined, abortController.signal);
    const events = [];
    const readEvents = async () => {
      let partialLine = "";
      for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
        const lines = (partialLine + chunk).split("\n");
        partialLine = lines.pop();
        const messages = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
        events.push(...messages);
        client.received.push(...messages);
      }
      return "cleanly";
    };
    return { status, events, ended: readEvents().catch(() => "abruptly"), abort: () => abortController.abort() };
  };

  return {
    ...client,
    id: connectionId,
    sendHttpRequest: fetchEndpoint,
    getIdHeaders: buildIdHeaders,
    openStream: openEventStream,
    connectionStream: options.hasConnectionStream === false ? undefined : await openEventStream(),
  };
}
