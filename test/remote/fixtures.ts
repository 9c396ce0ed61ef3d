import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import * as serverV1 from "@a2a-js/sdk/server";
import * as expressV1 from "@a2a-js/sdk/server/express";
import * as serverV03 from "a2a-sdk-v03/server";
import * as expressV03 from "a2a-sdk-v03/server/express";
import express from "express";
import { onTestFinished } from "vitest";
import { agent } from "../../src/index.ts";
import { createRecordingLogger, openRuntime } from "../support/runtime.ts";

/** Creates an agent that passes its input to `remote`, and replies with the whole result as JSON. */
export const createCaller = (remote) =>
  agent({
    name: "caller",
    agents: [remote],
    run: async (input, ctx) => JSON.stringify(await ctx.callAgent("remote", remote, input)),
  });

export async function startCall(remote, message = "go", options = {}) {
  const logger = createRecordingLogger({ debug: true });
  const runtime = await openRuntime(createCaller(remote), { logger, ...options });
  return { runtime, run: await runtime.thread().send(message), logLines: logger.lines };
}

/** Gives `answers` to the run's questions in order, and resolves to the call's reply or the run's failure. */
export async function finishCall(run, ...answers) {
  for (const answer of answers) await run.answer((await run.settled()).questions[0].id, answer);
  const { failure, text } = await run.settled();
  return failure ?? JSON.parse(text);
}

export const callOnce = async (remote, message?, options?) =>
  finishCall((await startCall(remote, message, options)).run);

/** Resolves to the URL of an HTTP server on a free loopback port. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

export const buildCard = (url) => ({
  supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});

export const buildTask = (state, parts = [{ text: "" }], fields = {}) => ({
  id: "task",
  status: { state: `TASK_STATE_${state}`, message: { messageId: "status", role: "ROLE_AGENT", parts } },
  ...fields,
});

/** Starts a 1.0 server without ListTasks. `respond` returns a call's result, or writes to `response` and returns nothing. */
export async function startMockServer(respond, getCard = buildCard) {
  const requests = [];
  const url = await listen(async (request, response) => {
    const { method = "card", params } = request.method === "POST" ? await json(request) : {};
    const call = { method, params, headers: request.headers, url: request.url };
    requests.push(call);
    if (method === "card") return response.end(JSON.stringify(getCard(url)));
    if (method === "ListTasks") return response.end(JSON.stringify({ error: { code: -32601, message: "Unknown" } }));
    const result = await respond(call, response);
    if (result) response.end(JSON.stringify({ jsonrpc: "2.0", id: 1, result }));
  });
  return { url, requests };
}

/** Maps each event of an agent to an event of the SDK. Parts are given in their 1.0 form. */
const EVENT_BUILDERS = {
  "1.0": {
    buildMessage: (parts) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts }),
    toState: (state) => `TASK_STATE_${state}`,
    toParts: (parts) => parts,
    message: (fields) => serverV1.AgentEvent.message(Message.fromJSON(fields)),
    task: (fields) => serverV1.AgentEvent.task(Task.fromJSON(fields)),
    status: (fields) => serverV1.AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(fields)),
    artifact: (fields) => serverV1.AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(fields)),
  },
  "0.3": {
    buildMessage: (parts) => ({ kind: "message", messageId: randomUUID(), role: "agent", parts }),
    toState: (state) => state.toLowerCase().replace("_", "-"),
    toParts: (parts) =>
      parts.map(({ text, data, raw, filename }) => {
        if (raw) return { kind: "file", file: { bytes: raw, name: filename } };
        return data ? { kind: "data", data } : { kind: "text", text };
      }),
    message: (fields) => fields,
    task: (fields) => ({ kind: "task", ...fields }),
    status: (fields) => ({ kind: "status-update", final: fields.status.state !== "working", ...fields }),
    artifact: (fields) => ({ kind: "artifact-update", ...fields }),
  },
};

export const SDK_DIALECTS = ["JSONRPC 1.0", "HTTP+JSON 1.0", "JSONRPC 0.3"];

/** Starts the official SDK's server. `execute` gets each message's text, and functions that publish events. */
export async function startSdkServer(dialect, execute) {
  const [protocolBinding, version] = dialect.split(" ");
  const builders = EVENT_BUILDERS[version];
  const contextIds = new Map();
  const messages = [];
  const cancelledTaskIds = [];
  const buildStatus = (state, text) => ({
    state: builders.toState(state),
    message: text && builders.buildMessage(builders.toParts([{ text }])),
  });
  const executor = {
    async execute({ taskId, contextId, userMessage, task }, bus) {
      const [firstPart] = userMessage.parts;
      const text = firstPart.text ?? firstPart.content?.value;
      const ids = { taskId, contextId };
      messages.push(text);
      contextIds.set(taskId, contextId);
      await execute(text, {
        isFollowUp: Boolean(task),
        reply: (parts) => bus.publish(builders.message(builders.buildMessage(builders.toParts(parts)))),
        // A follow-up opens with the stored task, which is still in INPUT_REQUIRED.
        openTask() {
          const storedTask = task && (version === "1.0" ? Task.toJSON(task) : task);
          bus.publish(builders.task(storedTask ?? { id: taskId, contextId, status: buildStatus("SUBMITTED") }));
        },
        setStatus: (state, text) => bus.publish(builders.status({ ...ids, status: buildStatus(state, text) })),
        addArtifact: (artifactId, parts, append) =>
          bus.publish(builders.artifact({ ...ids, append, artifact: { artifactId, parts: builders.toParts(parts) } })),
      });
    },
    async cancelTask(taskId, bus) {
      cancelledTaskIds.push(taskId);
      bus.publish(builders.status({ taskId, contextId: contextIds.get(taskId), status: buildStatus("CANCELED") }));
      bus.finished();
    },
  };
  const app = express();
  const url = await listen(app);
  const endpoint = `${url}/a2a`;
  const fields = { name: "sdk", capabilities: {} };
  const [server, handlers, card] =
    version === "1.0"
      ? [
          serverV1,
          expressV1,
          AgentCard.fromJSON({
            ...fields,
            supportedInterfaces: [{ url: endpoint, protocolBinding, protocolVersion: version }],
          }),
        ]
      : [serverV03, expressV03, { ...fields, url: endpoint, protocolVersion: "0.3.0" }];
  const requestHandler = new server.DefaultRequestHandler(card, new server.InMemoryTaskStore(), executor);
  const createHandler = protocolBinding === "JSONRPC" ? handlers.jsonRpcHandler : handlers.restHandler;
  app.use("/.well-known/agent-card.json", handlers.agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/a2a", createHandler({ requestHandler, userBuilder: handlers.UserBuilder.noAuthentication }));
  return { url, messages, cancelledTaskIds };
}
