import { END, START } from "./edge.ts";

/** Maps a node name to the names of its direct successors. */
type AdjacencyList = ReadonlyMap<string, readonly string[] | undefined>;

/** Computes which nodes can reach which. Every result includes the queried node itself. */
export class Reachability {
  readonly #declaredEdges: AdjacencyList;
  readonly #forwardEdges: AdjacencyList;
  readonly #reverseEdges: AdjacencyList;
  #acyclicReverseEdges: AdjacencyList | undefined;

  /** `declaredEdges` has an entry for START and for each node. `undefined` means a router that may target any node. */
  constructor(declaredEdges: AdjacencyList) {
    const allTargets = [...declaredEdges.keys(), END].filter((name) => name !== START);
    this.#declaredEdges = declaredEdges;
    this.#forwardEdges = new Map(declaredEdges.entries().map(([source, targets]) => [source, targets ?? allTargets]));
    this.#reverseEdges = reverseEdges(this.#forwardEdges);
  }

  getDescendants(name: string): Set<string> {
    return findReachableNodes(name, this.#forwardEdges);
  }

  getAncestors(name: string): Set<string> {
    return findReachableNodes(name, this.#reverseEdges);
  }

  /** Returns the ancestors within one iteration of a cycle: back edges and undeclared router targets are ignored. */
  getAcyclicAncestors(name: string): Set<string> {
    this.#acyclicReverseEdges ??= reverseEdges(removeBackEdges(this.#declaredEdges));
    return findReachableNodes(name, this.#acyclicReverseEdges);
  }
}

function findReachableNodes(source: string, edges: AdjacencyList): Set<string> {
  const visited = new Set([source]);
  // A breadth-first search: a Set iterator also visits the items that are added during iteration.
  for (const name of visited) {
    for (const target of edges.get(name) ?? []) visited.add(target);
  }
  return visited;
}

function reverseEdges(edges: AdjacencyList): AdjacencyList {
  const sourcesByTarget = new Map<string, string[]>();
  for (const [source, targets = []] of edges) {
    for (const target of targets) sourcesByTarget.getOrInsert(target, []).push(source);
  }
  return sourcesByTarget;
}

/** Runs a depth-first search from START, the first key, and drops each edge to a node on the current path. */
function removeBackEdges(edges: AdjacencyList): AdjacencyList {
  const acyclicEdges = new Map<string, readonly string[]>();
  const currentPath = new Set<string>();
  const visitNode = (name: string): void => {
    if (acyclicEdges.has(name)) return;
    currentPath.add(name);
    const targets = (edges.get(name) ?? []).filter((target) => !currentPath.has(target));
    acyclicEdges.set(name, targets);
    for (const target of targets) visitNode(target);
    currentPath.delete(name);
  };
  for (const name of edges.keys()) visitNode(name);
  return acyclicEdges;
}
