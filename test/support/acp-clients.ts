import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { PassThrough, Readable, Writable } from "node:stream";
import { client as createClient, ndJsonStream, type Stream } from "@agentclientprotocol/sdk";
import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import type { Runtime } from "../../src/index.ts";
import { AcpServer } from "../../src/protocols/acp/index.ts";
import { serveAcp } from "../../src/protocols/acp/remote/index.ts";
import { validateMessagesOnFinish } from "./acp-schema.ts";

/** The official stdio transport. Unlike `ndJsonStream` alone, it ends `stdin` when it is closed. */
export function createStdioStream({ stdin, stdout }: { stdin: Writable; stdout: Readable }): Stream {
  const { readable, writable } = ndJsonStream(Writable.toWeb(stdin), Readable.toWeb(stdout) as ReadableStream);
  const writer = writable.getWriter();
  return {
    readable,
    writable: new WritableStream({
      write: (message) => writer.write(message),
      close() {
        stdin.end();
      },
    }),
  };
}

/** The official Streamable HTTP transport. `baseUrl` does not include `/acp`. */
export const createHttpClientStream = (baseUrl: string, headers = {}) =>
  createHttpStream(`${baseUrl}/acp`, { headers });

/** The official WebSocket transport. `baseUrl` does not include `/acp`. */
export const createWebSocketClientStream = (baseUrl: string, headers = {}) =>
  createWebSocketStream(`${baseUrl.replace(/^http/, "ws")}/acp`, { headers, WebSocket });

/** Returns a `session/request_permission` handler that selects the option of this `kind`. */
export const selectPermissionOption = (kind: string) => (params) => ({
  outcome: { outcome: "selected", optionId: params.options.find((option) => option.kind === kind).optionId },
});

const createTextBlock = (text: string) => ({ type: "text", text });

export interface EditorOptions {
  capabilities?: object;
  /** The editor's request handlers, by method. `signal` aborts when the agent cancels the request. */
  handlers?: Record<string, (params, signal: AbortSignal) => unknown>;
}

/** The official client, with a record of the messages that it receives. The test fails if any violates the schema. */
class TestEditor {
  readonly received = [];
  /** The result of `initialize`. */
  initializeResult;
  readonly #writer: WritableStreamDefaultWriter;
  readonly #connection;

  constructor(stream: Stream, handlers: EditorOptions["handlers"] = {}) {
    const recordRequest = validateMessagesOnFinish(this.received);
    const reader = stream.readable.getReader();
    this.#writer = stream.writable.getWriter();
    const readable = new ReadableStream({
      pull: async (controller) => {
        const { done, value } = await reader.read();
        if (done) return controller.close();
        this.received.push(value);
        controller.enqueue(value);
      },
    });
    const writable = new WritableStream({
      write: (message) => {
        recordRequest(message);
        return this.#writer.write(message);
      },
    });
    const app = createClient().onNotification("*", () => {});
    for (const [method, handler] of Object.entries(handlers)) {
      const handleRequest = ({ params, signal }) => handler(params, signal);
      if (method.startsWith("_")) app.onRequest(method, (params) => params, handleRequest);
      else app.onRequest(method as never, handleRequest as never);
    }
    this.#connection = app.connect({ readable, writable });
    onTestFinished(this.close);
  }

  close = async () => {
    await this.#writer.close().catch(() => {});
    this.#connection.close();
  };

  request = (method: string, params: object = {}, options = {}) =>
    this.#connection.agent.request(method, params, options);

  notify = (method: string, params: object) => this.#connection.agent.notify(method, params);

  /** Returns the received requests and notifications that have this `method`. */
  getMessages = (method: string) => this.received.filter((message) => message.method === method);

  /** Returns the received updates of a session, optionally only those whose `sessionUpdate` is `updateType`. */
  getUpdates = (sessionId: string, updateType?: string) =>
    this.getMessages("session/update")
      .filter(({ params }) => params.sessionId === sessionId)
      .map(({ params }) => params.update)
      .filter(({ sessionUpdate }) => updateType === undefined || sessionUpdate === updateType);

  /** Returns the concatenated text of the received chunks. */
  getText = (sessionId: string, updateType = "agent_message_chunk") =>
    this.getUpdates(sessionId, updateType)
      .map(({ content }) => content.text)
      .join("");

  /** Resolves to the session id. */
  newSession = async (params = {}): Promise<string> =>
    (await this.request("session/new", { cwd: "/work", mcpServers: [], ...params })).sessionId;

  load = (sessionId: string, params = {}) =>
    this.request("session/load", { sessionId, cwd: "/work", mcpServers: [], ...params });

  resume = (sessionId: string, params = {}) => this.request("session/resume", { sessionId, cwd: "/work", ...params });

  cancel = (sessionId: string) => this.notify("session/cancel", { sessionId });

  /** Resolves to the stop reason. */
  prompt = async (sessionId: string, content: string | object[], options = {}): Promise<string> => {
    const prompt = typeof content === "string" ? [createTextBlock(content)] : content;
    return (await this.request("session/prompt", { sessionId, prompt }, options)).stopReason;
  };
}

/** Connects a `TestEditor` to `stream` and sends `initialize`. */
export async function connectEditor(stream: Stream, { capabilities = {}, handlers }: EditorOptions = {}) {
  const client = new TestEditor(stream, handlers);
  client.initializeResult = await client.request("initialize", {
    protocolVersion: 1,
    clientCapabilities: capabilities,
  });
  return client;
}

interface EditorSessionOptions {
  cwd: string;
  /** Whether the editor advertises files and terminals, which use the real file system and real processes. */
  hasFilesAndTerminals?: boolean;
  mcpServers?: object[];
  /** The id of a session to load instead of creating one. */
  loadSessionId?: string;
}

/** Opens one session with the agent in the process `child`, in an editor that allows every permission request. */
export async function openEditorSession(child, options: EditorSessionOptions) {
  const { cwd, mcpServers = [] } = options;
  let commandResult: ReturnType<typeof spawnSync>;
  const handlers = {
    "session/request_permission": selectPermissionOption("allow_once"),
    "fs/read_text_file": ({ path }) => ({ content: readFileSync(path, "utf8") }),
    "fs/write_text_file": ({ path, content }) => writeFileSync(path, content),
    "terminal/create": ({ command, args, cwd }) => {
      commandResult = spawnSync(command, args, { cwd });
      return { terminalId: "terminal-1" };
    },
    "terminal/wait_for_exit": () => ({ exitCode: commandResult.status }),
    "terminal/output": () => ({ output: String(commandResult.stdout), truncated: false }),
    "terminal/release": () => ({}),
  };
  const capabilities = options.hasFilesAndTerminals
    ? { fs: { readTextFile: true, writeTextFile: true }, terminal: true }
    : { fs: { readTextFile: false, writeTextFile: false }, terminal: false };
  const client = await connectEditor(createStdioStream(child), { capabilities, handlers });
  if (options.loadSessionId) await client.load(options.loadSessionId, { cwd, mcpServers });
  const sessionId = options.loadSessionId ?? (await client.newSession({ cwd, mcpServers }));
  return {
    sessionId,
    getMessages: (method: string) => client.getMessages(method),
    cancel: () => client.cancel(sessionId),
    prompt: (content: string) => client.prompt(sessionId, content),
    getText: (updateType?: string) => client.getText(sessionId, updateType),
    getUpdates: () => client.getUpdates(sessionId),
    getPermissionToolCalls: () => client.getMessages("session/request_permission").map(({ params }) => params.toolCall),
  };
}

/** Runs an `AcpServer` on in-memory streams until the test finishes. */
export function startStdioServer(runtime: Runtime, options = {}) {
  const stdin = new PassThrough();
  const stdout = new PassThrough();
  const server = new AcpServer(runtime, { eofGraceMs: 0, ...options });
  const runPromise = server.run(stdin, stdout);
  onTestFinished(() => {
    stdout.destroy();
    return runPromise;
  });
  return { server, stdin, stdout, runPromise };
}

/** Serves Streamable HTTP and WebSocket until the test finishes. */
export async function startRemoteServer(runtime: Runtime, options = {}) {
  const server = await serveAcp(runtime, { eofGraceMs: 0, ...options, timeouts: { closeMs: 50, ...options.timeouts } });
  onTestFinished(() => server.close());
  return server;
}

/** Serves `runtime` in this process, and resolves to a function that connects a new editor on each call. */
export type ServeRuntime = (
  runtime: Runtime,
  serverOptions?: object,
) => Promise<(editorOptions?: EditorOptions) => Promise<TestEditor>>;

export const serveOverStdio: ServeRuntime = async (runtime, serverOptions) => (editorOptions) =>
  connectEditor(createStdioStream(startStdioServer(runtime, serverOptions)), editorOptions);

function createRemoteServe(createStream: (baseUrl: string) => Stream): ServeRuntime {
  return async (runtime, serverOptions) => {
    const { url } = await startRemoteServer(runtime, serverOptions);
    return (editorOptions) => connectEditor(createStream(url), editorOptions);
  };
}

export const TRANSPORTS: [string, ServeRuntime][] = [
  ["stdio", serveOverStdio],
  ["HTTP", createRemoteServe(createHttpClientStream)],
  ["WebSocket", createRemoteServe(createWebSocketClientStream)],
];
