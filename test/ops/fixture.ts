import { onTestFinished } from "vitest";
import { type Agent, type AgentFunction, agent, memoryStore } from "../../src/index.ts";
import { toolLoop } from "../../src/model/index.ts";
import { serve, tokens } from "../../src/server/index.ts";
import { add, providers } from "../model/fixtures.ts";
import { startModelServer } from "../support/model-server.ts";
import { createRecordingLogger } from "../support/runtime.ts";
import { ALICE_HEADERS, ALICE_TOKEN } from "../transport/http/fixture.ts";

export const PROMPT = "confidential prompt text";

/** Creates an agent that calls its model, then a tool, then its model again. */
export async function createAdderAgent() {
  const { url } = await startModelServer({ calls: [{ name: "add", input: { a: 1, b: 2 } }] }, { text: "Three" });
  return agent({ name: "adder", graph: toolLoop({ model: providers["OpenAI-compatible"](url), tools: { add } }) });
}

export async function startObservedServer(agentOrFunction: Agent | AgentFunction, options = {}) {
  const servedAgent =
    typeof agentOrFunction === "function" ? agent({ name: "test", run: agentOrFunction }) : agentOrFunction;
  const authenticate = tokens(`alice:${ALICE_TOKEN}`, { roles: "alice:operator" });
  const server = await serve(servedAgent, {
    store: memoryStore(),
    logger: createRecordingLogger(),
    authenticate,
    ...options,
  });
  onTestFinished(() => server.close({ graceMs: 0 }));
  const sendMessage = (headers = {}) =>
    fetch(`${server.url}/message:send`, {
      method: "POST",
      headers: { ...ALICE_HEADERS, "content-type": "application/json", "a2a-version": "1.0", ...headers },
      body: JSON.stringify({ message: { messageId: "m", role: "ROLE_USER", parts: [{ text: PROMPT }] } }),
    }).then((response) => response.json());
  const scrapeMetrics = async () => (await fetch(`${server.url}/metrics`, { headers: ALICE_HEADERS })).text();
  return { runtime: server.runtime, url: server.url, sendMessage, scrapeMetrics };
}
