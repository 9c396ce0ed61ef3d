import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { MemorySaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { tool } from "langchain";
import { z } from "zod";
import { agent, type Run, type RuntimeOptions, type Thread } from "../../src/index.ts";
import { langGraph } from "../../src/langgraph/index.ts";
import { createTempProject } from "../support/project.ts";
import { openRuntime, storeFactories } from "../support/runtime.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";

export const openHostedRuntime = (graph, options: Partial<RuntimeOptions> = {}) =>
  openRuntime(agent({ name: "hosted", graph: langGraph(graph) }), options);

/** Returns a function that closes the previous runtime, if any, and opens one for `graph` on the same SQLite file. */
export function createDeployer() {
  const store = storeFactories.sqlite();
  let runtime: Awaited<ReturnType<typeof openHostedRuntime>> | undefined;
  return async (graph) => {
    await runtime?.close();
    runtime = await openHostedRuntime(graph, { store });
    return runtime;
  };
}

/** A checkpointer with its own `put`, which graphport therefore does not replace. */
export class CustomSaver extends MemorySaver {
  override put(...args: Parameters<MemorySaver["put"]>) {
    return super.put(...args);
  }
}

export const createChatModel = ({ url }) =>
  new ChatOpenAI({ model: "stand-in", apiKey: "none", maxRetries: 0, configuration: { baseURL: url } });

/** Returns a builder whose nodes run in the order of `nodes`. */
export function createSequentialGraph(nodes, state = MessagesAnnotation) {
  const builder = new StateGraph(state);
  let previousNode = START;
  for (const [name, node] of Object.entries(nodes)) {
    builder.addNode(name, node).addEdge(previousNode, name);
    previousNode = name;
  }
  return builder;
}

export const createReplyUpdate = (content: string) => ({ messages: [{ role: "assistant", content }] });

/** A node that replies with the contents of its input messages, joined by "|". */
export const echoHistory = ({ messages }) => createReplyUpdate(messages.map(({ content }) => content).join("|"));

export const createCityTool = (name: string, handler) =>
  tool(handler, { name, description: name, schema: z.object({ city: z.string() }) });

export const runTurn = async (thread: Thread, message) => (await thread.send(message)).settled();

/** Answers the open questions with `values`, in order, and waits until the run settles again. */
export async function answerQuestions(run: Run, ...values) {
  const { questions } = await run.settled();
  for (const [index, value] of values.entries()) await run.answer(questions[index].id, value);
  return run.settled();
}

/** Creates a project directory in which LangGraph.js is installed and graphport is not. */
export function createLangGraphProject(files: Record<string, string>) {
  const directory = createTempProject(files);
  symlinkSync(join(REPOSITORY_ROOT, "node_modules"), join(directory, "node_modules"));
  return directory;
}
