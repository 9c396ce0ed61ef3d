import type { Topology } from "../core/program.ts";
import { END, START } from "./edge.ts";

/** Renders a flowchart. A router's edges are dotted, and a router with no declared targets points to a "?" node. */
export function toMermaid(topology: Topology): string {
  return ["flowchart TD", ...renderLines(topology, "n")].join("\n");
}

function renderLines({ nodes, edges }: Topology, idPrefix: string): string[] {
  const names = [START, END, ...nodes.map(({ name }) => name)];
  const idsByName = new Map(names.map((name, index) => [name, `${idPrefix}${index}`]));
  const lines = [`${idsByName.get(START)}([START])`, `${idsByName.get(END)}([END])`];
  for (const { name, join: isJoin, child } of nodes) {
    const id = idsByName.get(name);
    const label = quoteLabel(name);
    if (child) lines.push(`subgraph ${id} [${label}]`, ...renderLines(child, `${id}_`), "end");
    else lines.push(isJoin ? `${id}{{${label}}}` : `${id}[${label}]`);
  }
  for (const { from, to, conditional } of edges) {
    const target = to === undefined ? `${idsByName.get(from)}_any(("?"))` : idsByName.get(to);
    lines.push(`${idsByName.get(from)} ${conditional ? "-.->" : "-->"} ${target}`);
  }
  return lines.map((line) => `  ${line}`);
}

/** Escapes special characters as Mermaid entity codes, such as `#35;`, so that `name` is never parsed as markup. */
function quoteLabel(name: string): string {
  return `"${name.replace(/[^\p{L}\p{N} _.-]/gu, (character) => `#${character.codePointAt(0)};`)}"`;
}
