/** Returns the source code of a graph of `nodeCount` nodes that uses each kind of node and edge equally often. */
export function generateLargeProgram(nodeCount: number): string {
  const nodeSources = [
    "(state) => ({ count: state.count + 1 })",
    "async (state, ctx) => ({ notes: [ctx.input.text, ...state.notes] })",
    "(_state, _ctx, amount?: number) => ({ count: amount })",
    `join(() => ({ messages: [{ role: "assistant", content: "" }] }))`,
  ];
  const edgeBuilders = [
    (next: string) => next,
    (next: string) => `(state, send) => (state.count > 0 ? send(${next}, 1) : END)`,
    (next: string) => `route([${next}, END], (state) => (state.count > 0 ? ${next} : END))`,
    (next: string) => `[${next}, END]`,
  ];
  const buildProperties = (buildValue: (index: number) => string | undefined) =>
    Array.from({ length: nodeCount }, (_, index) => `n${index}: ${buildValue(index)},`).join("\n");
  return `
    import { END, graph, join, list, messages, route, START, value } from "graphport";
    export default graph({ count: value(0), notes: list<string>(), messages: messages() })
      .nodes({ ${buildProperties((index) => nodeSources[index % 4])} })
      .edges({ [START]: "n0", ${buildProperties((index) => edgeBuilders[index % 4]?.(`"n${(index + 1) % nodeCount}"`))} });`;
}
