import { expect, test } from "vitest";
import { END, join, route, START, subgraph } from "../../src/index.ts";
import { createSingleNodeGraph, logGraph, noop } from "./fixtures.ts";

test("toMermaid renders edges, routers, joins and subgraphs", () => {
  const flow = logGraph
    .nodes({ plan: noop, child: subgraph(createSingleNodeGraph(noop)), merge: join(noop) })
    .edges({ [START]: "plan", plan: route(["child", END], () => END), child: "merge", merge: () => END });
  expect(flow.toMermaid()).toBe(`flowchart TD
  n0([START])
  n1([END])
  n2["plan"]
  subgraph n3 ["child"]
    n3_0([START])
    n3_1([END])
    n3_2["only"]
    n3_0 --> n3_2
    n3_2 --> n3_1
  end
  n4{{"merge"}}
  n0 --> n2
  n2 -.-> n3
  n2 -.-> n1
  n3 --> n4
  n4 -.-> n4_any(("?"))`);
});

test("toMermaid escapes special characters in a node name", () => {
  const name = 'é"]\n<b>';
  const flow = logGraph.nodes({ [name]: noop }).edges({ [START]: name, [name]: END });
  expect(flow.toMermaid()).toContain('n2["é#34;#93;#10;#60;b#62;"]');
});
