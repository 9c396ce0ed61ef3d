import { type EmitText, runScript } from "../script.ts";

/** The agent logic to which an SDK's server passes each prompt. */
export type Responder = (
  request: { threadId: string; prompt: string; signal?: AbortSignal },
  emitText: EmitText,
) => Promise<void>;

// Every peer takes two arguments: the transport (`stdio` or `port`) and the storage (`memory` or `durable`).
export const isStdio = process.argv[2] === "stdio";
export const isDurable = process.argv[3] === "durable";

/** Returns a plain function, or if `isDurable` a LangGraph.js graph with a checkpointer. */
export async function loadResponder(): Promise<Responder> {
  if (!isDurable) return (request, emitText) => runScript(request.prompt, emitText, request);
  const { respondWithGraph } = await import("./langgraph.ts");
  return respondWithGraph;
}
