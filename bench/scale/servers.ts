import { A2AClient } from "../clients/a2a.ts";
import { AcpClient } from "../clients/acp.ts";
import { createStdioTransport } from "../clients/acp-transports.ts";
import { createHttp1Client } from "../clients/http.ts";
import { type GraphportOptions, startGraphport } from "../harness/graphport.ts";
import { type Caller, createArray, runOperations } from "../harness/load.ts";
import type { MeasuredProcess, Sandbox } from "../harness/sandbox.ts";
import { createEchoTurn } from "../script.ts";

export const SCENARIOS_AGENT = { agent: "agents/scenarios.ts" };
export const CONVERSATION_AGENT = { agent: "agents/conversation.ts" };

/** The prompt and the reply total about 1 KB. */
export const KILOBYTE_TURN = createEchoTurn("x".repeat(500));

const CONCURRENCY = 16;

interface HttpServer {
  readonly server: MeasuredProcess;
  readonly url: string;
  readonly a2a: A2AClient;
}

interface StdioServer {
  readonly server: MeasuredProcess;
  readonly acp: AcpClient;
}

/** Starts `graphport serve`, and creates an A2A client for it. */
export async function startHttpServer(sandbox: Sandbox, options?: GraphportOptions): Promise<HttpServer> {
  const server = await startGraphport(sandbox, "serve", options);
  const url = await server.waitForUrl();
  return { server, url, a2a: new A2AClient(createHttp1Client(url)) };
}

/** Starts `graphport acp`, and connects an ACP client to it. */
export async function startStdioServer(sandbox: Sandbox, options?: GraphportOptions): Promise<StdioServer> {
  const server = await startGraphport(sandbox, "acp", options);
  return { server, acp: await AcpClient.connect(createStdioTransport(server)) };
}

/** Calls `caller` `operationCount` times, with `CONCURRENCY` calls in flight. */
export function runConcurrently(operationCount: number, caller: Caller): Promise<number[]> {
  const callers = createArray(CONCURRENCY, () => caller);
  return runOperations(operationCount, callers);
}
