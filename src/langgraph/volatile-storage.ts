// Recognizes LangGraph's in-memory checkpointer and store, which graphport replaces with durable ones.
import { isDeepStrictEqual } from "node:util";
import type { InMemoryStore } from "@langchain/langgraph";
import type { CompiledGraph } from "./graph-source.ts";
import type { LangGraphLibrary } from "./library.ts";

type Class = { readonly name: string; readonly prototype: object };

/** A subclass of `MemorySaver` that overrides `put` may also write elsewhere, so it counts as persistent. */
export function isPersistentCheckpointer(checkpointer: unknown, { MemorySaver }: LangGraphLibrary): boolean {
  if (typeof checkpointer !== "object" || checkpointer === null) return false;
  // A `SqliteSaver` on ":memory:".
  if ((checkpointer as { db?: { memory?: boolean } }).db?.memory === true) return false;
  return !inheritsMethod(checkpointer, "put", MemorySaver);
}

/**
 * Returns the in-memory stores that `graph` was compiled with, or `undefined` if it has a persistent one. LangGraph
 * gives a graph's store to all its subgraphs, so theirs count only if it has none.
 */
export function findVolatileStores(graph: CompiledGraph, library: LangGraphLibrary): InMemoryStore[] | undefined {
  const subgraphs = graph.store ? [] : [...graph.getSubgraphs(undefined, true)].map(([, subgraph]) => subgraph);
  const stores = [...new Set([graph, ...subgraphs].flatMap(({ store }) => store ?? []))];
  // A graph uses a store only through `batch`.
  const isVolatile = stores.every((store) => inheritsMethod(store, "batch", library.InMemoryStore));
  return isVolatile ? (stores as InMemoryStore[]) : undefined;
}

/** Also recognizes another copy of `expectedClass`: by its name, or by its methods if a bundler has renamed it. */
function inheritsMethod(instance: object, methodName: string, expectedClass: Class): boolean {
  let owner = instance;
  while (owner && !Object.hasOwn(owner, methodName)) owner = Object.getPrototypeOf(owner);
  if (!owner || owner === instance) return false;
  return (
    owner.constructor.name === expectedClass.name ||
    isDeepStrictEqual(Object.getOwnPropertyNames(owner), Object.getOwnPropertyNames(expectedClass.prototype))
  );
}
