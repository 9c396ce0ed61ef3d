import { Annotation, type BaseCheckpointSaver, END, START, StateGraph } from "@langchain/langgraph";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { runScript } from "../script.ts";
import type { Responder } from "./responder.ts";

const State = Annotation.Root({
  prompt: Annotation<string>,
  turns: Annotation<number>({ reducer: (sum, increment) => sum + increment, default: () => 0 }),
});

async function createCheckpointer(): Promise<BaseCheckpointSaver> {
  const databaseUrl = process.env.PEER_DATABASE_URL;
  if (!databaseUrl) return SqliteSaver.fromConnString("checkpoints.db");
  const { PostgresSaver } = await import("@langchain/langgraph-checkpoint-postgres");
  const saver = PostgresSaver.fromConnString(databaseUrl);
  await saver.setup();
  return saver;
}

const graph = new StateGraph(State)
  .addNode("act", async ({ prompt }, config) => {
    await runScript(prompt, (text) => config.writer?.(text), config);
    return { turns: 1 };
  })
  .addEdge(START, "act")
  .addEdge("act", END)
  .compile({ checkpointer: await createCheckpointer() });

export const respondWithGraph: Responder = async ({ threadId, prompt, signal }, emitText) => {
  const chunks = await graph.stream(
    { prompt },
    { configurable: { thread_id: threadId }, streamMode: "custom", signal },
  );
  for await (const chunk of chunks) await emitText(chunk);
};
