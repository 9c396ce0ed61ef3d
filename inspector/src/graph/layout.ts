import { type EdgeLabel, Graph, type GraphLabel, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import type { Topology } from "../../../src/core/program.ts";
import { END, START } from "../../../src/graph/edge.ts";

/** `x` and `y` are the node's top left corner. */
export interface LayoutNode extends Point {
  readonly id: string;
  readonly name: string;
  readonly kind: "node" | "join" | "subgraph" | "terminal";
  readonly width: number;
  readonly height: number;
}

export interface LayoutEdge {
  /** The names of the subgraph nodes that contain the edge, outermost first. */
  readonly parentPath: readonly string[];
  readonly from: string;
  readonly to: string;
  readonly isConditional: boolean;
  readonly points: readonly Point[];
}

export interface GraphLayout {
  readonly nodes: readonly LayoutNode[];
  readonly edges: readonly LayoutEdge[];
  readonly width: number;
  readonly height: number;
}

interface TopologyNode {
  readonly name: string;
  readonly join?: boolean;
  readonly child?: Topology;
}

const SUBGRAPH_PADDING_PX = 16;
const SUBGRAPH_TITLE_HEIGHT_PX = 34;
const SELF_LOOP_WIDTH_PX = 26;
const SELF_LOOP_HEIGHT_PX = 22;

/** Returns the id of a node, given `...parentPath, name`, or of an edge, given `...parentPath, from, to`. */
export function toElementId(...segments: readonly string[]): string {
  return JSON.stringify(segments);
}

/** Computes the coordinates of a graph's nodes and edges. Each subgraph is positioned inside its parent node. */
export function computeLayout(
  topology: Topology,
  observedEdgeIds: ReadonlySet<string>,
  parentPath: readonly string[] = [],
): GraphLayout {
  const toNodeId = (name: string): string => toElementId(...parentPath, name);
  const graph = new Graph<GraphLabel, NodeLabel, EdgeLabel>().setGraph({ ranksep: 36, nodesep: 28, edgesep: 24 });
  const topologyNodes: readonly TopologyNode[] = [{ name: START }, ...topology.nodes, { name: END }];
  const levelNodes = topologyNodes.map((node) => ({
    id: toNodeId(node.name),
    name: node.name,
    kind: getNodeKind(node),
    childLayout: node.child && computeLayout(node.child, observedEdgeIds, [...parentPath, node.name]),
  }));
  const levelEdges = resolveEdges(topology, observedEdgeIds, parentPath);
  for (const { id, name, kind, childLayout } of levelNodes) graph.setNode(id, computeNodeSize(name, kind, childLayout));
  for (const { from, to } of levelEdges) graph.setEdge(toNodeId(from), toNodeId(to), {});
  layout(graph, { useDynamic: false });

  const nodes: LayoutNode[] = [];
  const edges = levelEdges.map((edge): LayoutEdge => {
    const sourceId = toNodeId(edge.from);
    if (edge.from === edge.to) return { ...edge, points: computeSelfLoopPoints(graph.node(sourceId)) };
    return { ...edge, points: graph.edge(sourceId, toNodeId(edge.to)).points ?? [] };
  });
  for (const { childLayout, ...node } of levelNodes) {
    const { x: centerX = 0, y: centerY = 0, width, height } = graph.node(node.id);
    const top = centerY - height / 2;
    nodes.push({ ...node, x: centerX - width / 2, y: top, width, height });
    if (!childLayout) continue;
    const offsetX = centerX - childLayout.width / 2;
    const offsetY = top + SUBGRAPH_TITLE_HEIGHT_PX;
    const translatePoint = <T extends Point>(point: T): T => ({ ...point, x: point.x + offsetX, y: point.y + offsetY });
    nodes.push(...childLayout.nodes.map(translatePoint));
    edges.push(...childLayout.edges.map((edge) => ({ ...edge, points: edge.points.map(translatePoint) })));
  }
  const { width = 0, height = 0 } = graph.graph();
  return { nodes, edges, width, height };
}

/**
 * Returns the edges of one graph level. A router that declares no targets gets an edge to every node without a
 * declared incoming edge, and to every target in `observedEdgeIds`.
 */
function resolveEdges(
  topology: Topology,
  observedEdgeIds: ReadonlySet<string>,
  parentPath: readonly string[],
): Omit<LayoutEdge, "points">[] {
  const nodeNames = [START, ...topology.nodes.map(({ name }) => name), END];
  const declaredTargets = new Set(topology.edges.map(({ to }) => to));
  return topology.edges.flatMap(({ from, to, conditional }) => {
    const isInferredTarget = (name: string): boolean =>
      (name !== START && name !== from && !declaredTargets.has(name)) ||
      observedEdgeIds.has(toElementId(...parentPath, from, name));
    const targets = to === undefined ? nodeNames.filter(isInferredTarget) : [to];
    return targets.map((target) => ({ parentPath, from, to: target, isConditional: conditional }));
  });
}

/** dagre reserves space for a self-loop to the right of the node, but the points that it returns lie outside it. */
function computeSelfLoopPoints({ x: centerX = 0, y: centerY = 0, width }: NodeLabel): Point[] {
  const left = centerX + width / 2;
  const right = left + SELF_LOOP_WIDTH_PX;
  const top = centerY - SELF_LOOP_HEIGHT_PX / 2;
  const bottom = centerY + SELF_LOOP_HEIGHT_PX / 2;
  return [
    { x: left, y: bottom },
    { x: right, y: bottom },
    { x: right, y: top },
    { x: left, y: top },
  ];
}

function getNodeKind({ name, join, child }: TopologyNode): LayoutNode["kind"] {
  if (child) return "subgraph";
  if (name === START || name === END) return "terminal";
  return join ? "join" : "node";
}

function computeNodeSize(name: string, kind: LayoutNode["kind"], childLayout: GraphLayout | undefined): NodeLabel {
  if (kind === "terminal") return { width: 56, height: 24 };
  // Estimated from the name's length, because layout runs before the text is rendered.
  const titleWidth = Math.min(Math.max(name.length * 7.5 + 68, 136), 280);
  if (!childLayout) return { width: titleWidth, height: 38 };
  return {
    width: Math.max(childLayout.width + 2 * SUBGRAPH_PADDING_PX, titleWidth),
    height: childLayout.height + SUBGRAPH_TITLE_HEIGHT_PX + SUBGRAPH_PADDING_PX,
  };
}
