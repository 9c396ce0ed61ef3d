import { randomUUID } from "node:crypto";
import { runScript } from "../../script.ts";
import { persistRecord } from "./storage.ts";

export interface AcpRequest {
  readonly id: number;
  readonly method: string;
  readonly params: { readonly sessionId: string; readonly prompt: readonly [{ readonly text: string }] };
}

export async function handleAcpRequest(
  { id, method, params }: AcpRequest,
  sendMessage: (message: string) => void,
): Promise<void> {
  const sendResult = (result: object): void => sendMessage(JSON.stringify({ jsonrpc: "2.0", id, result }));
  if (method === "initialize") return sendResult({ protocolVersion: 1, agentCapabilities: {} });
  if (method === "session/close") return sendResult({});
  if (method === "session/new") {
    const sessionId = randomUUID();
    return persistRecord(sessionId, () => sendResult({ sessionId }));
  }
  const prefix = `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"${params.sessionId}","update":`;
  let record = params.prompt[0].text;
  await runScript(record, (text) => {
    record += text;
    sendMessage(
      `${prefix}{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":${JSON.stringify(text)}}}}}`,
    );
  });
  persistRecord(record, () => sendResult({ stopReason: "end_turn" }));
}
