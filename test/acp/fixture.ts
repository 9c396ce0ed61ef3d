import type { Agent, AgentFunction } from "../../src/index.ts";
import type { EditorOptions, ServeRuntime } from "../support/acp-clients.ts";
import { openRuntime } from "../support/runtime.ts";

interface SessionOptions extends EditorOptions {
  server?: object;
  runtime?: object;
}

/** Serves `agent`, connects an editor and creates a session. `connect` connects another editor. */
export async function startSession(serve: ServeRuntime, agent: Agent | AgentFunction, options: SessionOptions = {}) {
  const runtime = await openRuntime(agent, options.runtime);
  const connect = await serve(runtime, options.server);
  const client = await connect(options);
  return { runtime, connect, client, id: await client.newSession() };
}

export const rejectOnAbort = (signal: AbortSignal) =>
  new Promise<never>((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

/** Outputs the prompt's text. If the text is "wait", it then runs until it is cancelled. */
export const echoAgent: AgentFunction = async ({ text }, ctx) => {
  ctx.say(text);
  if (text === "wait") await rejectOnAbort(ctx.signal);
};

/** Builds the expected JSON-RPC error for a graphport error code, for `toMatchObject`. */
export const buildExpectedError = (errorCode: string, rpcCode = -32603) => ({
  code: rpcCode,
  data: { reason: errorCode },
});
