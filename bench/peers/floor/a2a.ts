import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { runScript } from "../../script.ts";
import { startEventStream } from "./batching.ts";
import { persistRecord } from "./storage.ts";

interface A2ARequest {
  readonly id: number;
  readonly method: string;
  readonly params: { readonly message: { readonly parts: readonly [{ readonly text: string }] } };
}

function createStatus(state: string): object {
  return { state: `TASK_STATE_${state}`, timestamp: new Date().toISOString() };
}

export async function handleA2ARequest({ id, method, params }: A2ARequest, response: ServerResponse): Promise<void> {
  const taskId = randomUUID();
  const contextId = randomUUID();
  const prompt = params.message.parts[0].text;
  const encodeResult = (result: object): string => JSON.stringify({ jsonrpc: "2.0", id, result });
  const task = { id: taskId, contextId, history: [params.message] };
  let reply = "";
  if (method === "SendMessage") {
    await runScript(prompt, (text) => {
      reply += text;
    });
    const artifacts = [{ artifactId: "reply", parts: [{ text: reply }] }];
    const body = encodeResult({ task: { ...task, status: createStatus("COMPLETED"), artifacts } });
    persistRecord(body, () => response.setHeader("content-type", "application/json").end(body));
    return;
  }
  const sendEvent = startEventStream(response);
  const prefix = `{"jsonrpc":"2.0","id":${id},"result":{"artifactUpdate":{"taskId":"${taskId}","contextId":"${contextId}"`;
  sendEvent(encodeResult({ task: { ...task, status: createStatus("SUBMITTED") } }));
  sendEvent(encodeResult({ statusUpdate: { taskId, contextId, status: createStatus("WORKING") } }));
  await runScript(prompt, (text) => {
    sendEvent(
      `${prefix},"artifact":{"artifactId":"reply","parts":[{"text":${JSON.stringify(text)}}]},"append":${reply !== ""}}}}`,
    );
    reply += text;
  });
  persistRecord(prompt + reply, () => {
    sendEvent(encodeResult({ statusUpdate: { taskId, contextId, status: createStatus("COMPLETED") } }));
    // Runs after the batch with the last event is written.
    setImmediate(() => response.end());
  });
}
