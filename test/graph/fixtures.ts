import { type Context, END, graph, list, type NodeOptions, START } from "../../src/index.ts";

/** A graph builder with one channel, `log`. */
export const logGraph = graph({ log: list<string>() });

/** Returns a node that appends `name` to `log`. */
export function createLogNode(name: string) {
  return async () => ({ log: [name] });
}

/** Returns a graph whose single node is named "only". */
export function createSingleNodeGraph(node: (state: unknown, ctx: Context) => unknown, options: NodeOptions = {}) {
  return logGraph.nodes({ only: node as () => undefined }, { only: options }).edges({ [START]: "only", only: END });
}

export const noop = () => {};

export const buildExpectedError = (code: string, message: string) => ({ name: "GraphportError", code, message });
