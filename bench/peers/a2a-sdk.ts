import { createServer } from "node:http";
import { AgentCard, type Artifact, TaskState, type TaskStatus } from "@a2a-js/sdk";
import { AgentEvent, type AgentExecutor, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";
import { listen } from "./listen.ts";
import { durable, responder } from "./responder.ts";

const respond = await responder();

function status(state: TaskState): TaskStatus {
  return { state, message: undefined, timestamp: new Date().toISOString() };
}

function reply(value: string): Artifact {
  const part = { content: { $case: "text", value } as const, metadata: undefined, filename: "", mediaType: "" };
  return { artifactId: "reply", name: "", description: "", parts: [part], metadata: undefined, extensions: [] };
}

const executor: AgentExecutor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const about = { taskId, contextId, metadata: undefined };
    const task = { id: taskId, contextId, artifacts: [], history: [userMessage], metadata: undefined };
    bus.publish(AgentEvent.task({ ...task, status: status(TaskState.TASK_STATE_SUBMITTED) }));
    bus.publish(AgentEvent.statusUpdate({ ...about, status: status(TaskState.TASK_STATE_WORKING) }));
    const prompt = userMessage.parts.map(({ content }) => (content?.$case === "text" ? content.value : "")).join("\n");
    let chunks = 0;
    await respond({ threadId: contextId, prompt }, (text) =>
      bus.publish(
        AgentEvent.artifactUpdate({ ...about, artifact: reply(text), append: chunks++ > 0, lastChunk: false }),
      ),
    );
    bus.publish(AgentEvent.statusUpdate({ ...about, status: status(TaskState.TASK_STATE_COMPLETED) }));
    bus.finished();
  },
  cancelTask: () => Promise.reject(new Error("No workload cancels.")),
};

const card = AgentCard.fromJSON({
  name: "sdk",
  capabilities: { streaming: true },
  supportedInterfaces: [{ url: "http://127.0.0.1/", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});
const store = durable ? (await import("./a2a-sdk-store.ts")).store : new InMemoryTaskStore();
const requestHandler = new DefaultRequestHandler(card, store, executor);
listen(createServer(express().use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))));
