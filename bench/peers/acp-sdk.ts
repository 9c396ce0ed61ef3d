import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";
import { agent, methods, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";
import { isStdio, loadResponder } from "./responder.ts";

const respond = await loadResponder();

const app = agent({ name: "sdk" })
  .onRequest(methods.agent.initialize, () => ({
    protocolVersion: PROTOCOL_VERSION,
    agentCapabilities: { sessionCapabilities: { close: {} } },
  }))
  .onRequest(methods.agent.session.new, () => ({ sessionId: randomUUID() }))
  .onRequest(methods.agent.session.close, () => ({}))
  .onRequest(methods.agent.session.prompt, async ({ params: { sessionId, prompt }, client, signal }) => {
    const promptText = prompt.map((block) => (block.type === "text" ? block.text : "")).join("\n");
    await respond({ threadId: sessionId, prompt: promptText, signal }, (text) =>
      client.notify(methods.client.session.update, {
        sessionId,
        update: { sessionUpdate: "agent_message_chunk", content: { type: "text", text } },
      }),
    );
    return { stopReason: "end_turn" };
  });

if (isStdio) {
  app.connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
} else {
  // Imported lazily, so that the start-up time over stdio excludes the HTTP and WebSocket modules.
  const { serveAgent } = await import("./acp-sdk-remote.ts");
  serveAgent(app);
}
