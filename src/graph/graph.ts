import type { GraphLike, NoUnknownKeys, StateMapping } from "../core/agent.ts";
import type { Context } from "../core/context.ts";
import type { Program, State, Update } from "../core/program.ts";
import type { Channels, StateOf, UpdateOf } from "./channel.ts";
import type { END, Send, START } from "./edge.ts";
import { createGraphError } from "./errors.ts";
import type { InvokeOptions } from "./in-memory-scope.ts";
import { invokeGraph } from "./invoke.ts";
import { toMermaid } from "./mermaid.ts";
import type { NodeOptions } from "./node.ts";
import { compileGraph, type Plan, toTopology } from "./plan.ts";
import { createGraphProgram } from "./program.ts";
import { ChannelSchema } from "./schema.ts";

/** A compile-time brand for a subgraph's update, which may name channels that the parent does not declare. */
type SubgraphUpdate = Update & { readonly "from a subgraph": true };

// biome-ignore lint/suspicious/noConfusingVoidType: a node that writes nothing returns void
type NodeResult<U> = U | (U & SubgraphUpdate) | void | Promise<U | void>;

type NodeFunctions<C extends Channels> = Record<
  string,
  (state: StateOf<C>, ctx: Context, payload: never) => NodeResult<UpdateOf<C>>
>;

/** The conditional type keeps this check out of a node's contextual type, from which `join` infers the state type. */
type CheckedNodes<N, C> = N extends unknown ? { [K in keyof N]: NoUnknownKeys<N[K], keyof C> } : never;

/** The parameters of each node after `state` and `ctx`. */
type PayloadParameters<N> = {
  [K in keyof N]: N[K] extends (state: never, ctx: never, ...rest: infer P) => unknown ? P : never;
} & {};

/** The names that an edge may target: those of the nodes that require no payload. */
type EdgeTarget<P> = { [K in keyof P]: [] extends P[K] ? K : never }[keyof P];

type SendFunction<P> = <K extends keyof P & string>(node: K, ...payload: Extract<P[K], unknown[]>) => Send<K>;

type Router<To, S, P> = ((state: S, send: SendFunction<P>) => To | Send | readonly (To | Send)[]) & {
  readonly targets?: readonly (keyof P | typeof END)[];
};

type Edges<To, S, P> = { readonly [K in keyof P | typeof START]: To | readonly To[] | Router<To, S, P> };

export interface GraphBuilder<C extends Channels> {
  nodes<N extends NodeFunctions<C>>(
    nodes: N & CheckedNodes<N, C>,
    options?: { readonly [K in keyof NoInfer<N>]?: NodeOptions },
  ): EdgeBuilder<C, PayloadParameters<N>>;
}

export interface EdgeBuilder<C extends Channels, P> {
  /** Sets the outgoing edges of START and of every node, and validates the graph. */
  edges(edges: Edges<EdgeTarget<P> | typeof END, StateOf<C>, P>): Graph<C>;
}

export interface Graph<C extends Channels> extends GraphLike<StateOf<C>, UpdateOf<C>> {
  /** Runs the graph with no server and no store, and resolves to its final state. */
  invoke(update?: UpdateOf<C>, options?: InvokeOptions): Promise<StateOf<C>>;
  toMermaid(): string;
}

const plansByGraph = new WeakMap<object, Plan>();

/** Starts a graph definition. Nodes are declared before edges so that the types in a cycle can be inferred. */
export function graph<C extends Channels>(channels: C): GraphBuilder<C> {
  const schema = new ChannelSchema(channels);
  return {
    nodes: (nodes, options = {}) => ({
      edges: (edges) => createGraph(compileGraph(schema, { nodes, options, edges })),
    }),
  };
}

function createGraph<C extends Channels>(plan: Plan): Graph<C> {
  const instance: Graph<C> = {
    invoke: (update = {}, options = {}) => invokeGraph(plan, update, options) as Promise<StateOf<C>>,
    toMermaid: () => toMermaid(toTopology(plan)),
    program: (mapping): Program => createGraphProgram(plan, mapping as StateMapping<State, Update>),
  };
  plansByGraph.set(instance, plan);
  return instance;
}

/**
 * Wraps `child` as a node. It reads the channels that both graphs declare, and its writes to those channels become
 * the node's update. A payload sent to the node is applied as an update to the child's initial state.
 */
export function subgraph<C extends Channels>(
  child: Graph<C>,
): (state: Partial<StateOf<C>> & State, ctx: Context, payload?: UpdateOf<C>) => UpdateOf<C> & SubgraphUpdate {
  const subgraphPlan = plansByGraph.get(child);
  if (!subgraphPlan) throw createGraphError('subgraph(): "child" must be the result of graph().nodes().edges().');
  const rejectDirectCall = (): never => {
    throw createGraphError("The result of subgraph() cannot be called directly. Pass it to nodes() as a node.");
  };
  return Object.assign(rejectDirectCall, { subgraphPlan });
}
