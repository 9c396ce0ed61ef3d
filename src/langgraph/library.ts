import type * as Messages from "@langchain/core/messages";
import type * as JsonSchemaUtils from "@langchain/core/utils/json_schema";
import type * as MathUtils from "@langchain/core/utils/math";
import type * as LangGraph from "@langchain/langgraph";
import { GraphportError } from "../core/errors.ts";

/** Imports a package, resolving `specifier` as the graph's own module would. */
export type Importer = (specifier: string) => Promise<unknown>;

/** The LangGraph.js exports that graphport uses. They come from the user's copy, so that `instanceof` holds. */
export interface LangGraphLibrary {
  readonly AIMessage: typeof Messages.AIMessage;
  readonly BaseStore: typeof LangGraph.BaseStore;
  readonly cosineSimilarity: typeof MathUtils.cosineSimilarity;
  readonly MemorySaver: typeof LangGraph.MemorySaver;
  readonly Command: typeof LangGraph.Command;
  readonly InMemoryStore: typeof LangGraph.InMemoryStore;
  readonly isInterrupted: typeof LangGraph.isInterrupted;
  readonly messagesStateReducer: typeof LangGraph.messagesStateReducer;
  readonly Validator: typeof JsonSchemaUtils.Validator;
  /** An instance of the abstract base class, which provides the default serializer and the inherited methods. */
  readonly baseCheckpointer: LangGraph.BaseCheckpointSaver;
}

export async function loadLangGraph(
  importPackage: Importer = (specifier) => import(specifier),
): Promise<LangGraphLibrary> {
  try {
    const langGraph = (await importPackage("@langchain/langgraph")) as typeof LangGraph;
    const { Validator } = (await importPackage("@langchain/core/utils/json_schema")) as typeof JsonSchemaUtils;
    const { AIMessage } = (await importPackage("@langchain/core/messages")) as typeof Messages;
    const { cosineSimilarity } = (await importPackage("@langchain/core/utils/math")) as typeof MathUtils;
    const baseCheckpointer = Reflect.construct(langGraph.BaseCheckpointSaver, []);
    return { ...langGraph, AIMessage, Validator, cosineSimilarity, baseCheckpointer };
  } catch (cause) {
    const hint = "Install graphport, @langchain/langgraph and @langchain/core in the graph's project.";
    throw new GraphportError("invalid_graph", `Cannot load LangGraph.js. ${hint}`, { cause });
  }
}
