import type { GraphSource } from "./graph-source.ts";
import { type Message, normalizeMessage } from "./messages.ts";

type Hook = (state: { messages: readonly unknown[] }, runtime: { context: object }) => Promise<unknown>;

/** A middleware of `createAgent`. */
export interface Middleware {
  readonly name: string;
  readonly beforeModel?: unknown;
  readonly wrapModelCall?: unknown;
  readonly wrapToolCall?: unknown;
  readonly afterModel?: unknown;
  readonly afterAgent?: unknown;
}

/** The output that the middleware of one agent can still rewrite or block after it is produced. */
export interface OutputPolicy {
  readonly filtersReplies: boolean;
  readonly filtersToolResults: boolean;
  /** Whether there is an `afterAgent` hook, before which no output is final. */
  readonly filtersAtEnd: boolean;
}

interface NodeWriter {
  invoke(output: object, config: object): Promise<unknown>;
}

interface NodeRunnable {
  readonly func?: unknown;
  readonly middleware?: Middleware;
  readonly wrapToolCall?: unknown;
  readonly setState?: unknown;
}

/** The first argument of `handleChainStart` for a node: its runnable, and then those that write its output and edges. */
export interface SerializedNode {
  readonly kwargs?: {
    readonly first?: NodeRunnable;
    readonly middle?: readonly NodeWriter[];
    readonly last?: NodeWriter;
  };
}

export const MODEL_NODE = "model_request";
export const TOOLS_NODE = "tools";

export const STRICTEST_POLICY: OutputPolicy = { filtersReplies: true, filtersToolResults: true, filtersAtEnd: true };

/** The middleware of langchain 1.6 that neither rewrites nor blocks a reply or a tool result. */
const TRANSPARENT_MIDDLEWARE = new Set([
  "AutoModeMiddleware",
  "BedrockPromptCachingMiddleware",
  "ContextEditingMiddleware",
  "DynamicSystemPromptMiddleware",
  "HumanInTheLoopMiddleware",
  "LLMToolSelector",
  "ModelCallLimitMiddleware",
  "ModelRouterMiddleware",
  "OpenAIAutoModeMiddleware",
  "OpenAIModelRouterMiddleware",
  "PromptCachingMiddleware",
  "AnthropicPauseTurnMiddleware",
  "ProviderToolSearch",
  "SummarizationMiddleware",
  "ToolCallLimitMiddleware",
  "ToolEmulatorMiddleware",
  "modelFallbackMiddleware",
  "modelRetryMiddleware",
  "todoListMiddleware",
  "toolErrorMiddleware",
  "toolRetryMiddleware",
]);

/** Whether `node` belongs to a graph that `createAgent` built. Only its runnables have `setState`. */
export function isAgentNode(node: SerializedNode): boolean {
  return typeof node.kwargs?.first?.setState === "function";
}

export function isPiiMiddleware({ name }: Middleware): boolean {
  return name.startsWith("PIIMiddleware[");
}

/** Some names have a parameter, as in "ToolCallLimitMiddleware[search]". */
export function isTransparent({ name }: Middleware): boolean {
  return TRANSPARENT_MIDDLEWARE.has(name.replace(/\[.*/s, ""));
}

/** Returns the middleware of the agent at the node path `path`, if the hosted graph declares that agent. */
export function findMiddleware({ graph, runnable }: GraphSource, path: string): readonly Middleware[] | undefined {
  if (path === "" && runnable.options) return runnable.options.middleware ?? [];
  const subgraphs = [...graph.getSubgraphs(undefined, true)].filter(([name]) => name === path);
  const [agent, ...others] = path === "" ? [graph] : subgraphs.map(([, subgraph]) => subgraph);
  if (!agent || others.length > 0 || !(MODEL_NODE in agent.nodes)) return undefined;
  const runnables = Object.values(agent.nodes).map(({ bound }) => bound as NodeRunnable);
  // A compiled graph has a node for each hook but the two wrappers. A `wrapModelCall` hook adds `structuredResponse`.
  const wrappers = {
    name: "wrappers",
    wrapModelCall: "structuredResponse" in agent.channels,
    wrapToolCall: runnables.some(({ wrapToolCall }) => wrapToolCall),
  };
  return [...new Set(runnables.flatMap(({ middleware }) => middleware ?? [])), wrappers];
}

/** `context` is the run's, which can override the options of `piiMiddleware`. */
export async function buildPolicy(middleware: readonly Middleware[], context: object): Promise<OutputPolicy> {
  let filtersReplies = false;
  let filtersToolResults = false;
  let filtersAtEnd = false;
  for (const item of middleware.filter((candidate) => !isTransparent(candidate))) {
    if (isPiiMiddleware(item)) {
      filtersReplies ||= await readsMessages(item.afterModel as Hook, context);
      filtersToolResults ||= await readsMessages(item.beforeModel as Hook, { ...context, applyToInput: false });
    } else {
      filtersReplies ||= Boolean(item.wrapModelCall || item.afterModel || item.afterAgent);
      filtersToolResults ||= Boolean(item.wrapToolCall || item.beforeModel || item.afterAgent);
      filtersAtEnd ||= Boolean(item.afterAgent);
    }
  }
  return { filtersReplies, filtersToolResults, filtersAtEnd };
}

/** The options of `piiMiddleware` are private, but each of its hooks reads the messages only if it is enabled. */
async function readsMessages(hook: Hook, context: object): Promise<boolean> {
  let hasRead = false;
  const state = {
    get messages() {
      hasRead = true;
      return [];
    },
  };
  await hook(state, { context });
  return hasRead;
}

/**
 * For an agent that `findMiddleware` cannot reach. Routes an empty reply through the writers of its model node, which
 * have no side effects. Any edge then leads to an `afterModel` or `afterAgent` hook.
 */
export async function detectReplyHooks({
  kwargs = {},
}: SerializedNode): Promise<{ filtersReplies: boolean; hasHookNode: boolean }> {
  const writes: [channel: string, value: unknown][] = [];
  const configurable = {
    __pregel_read: () => ({ messages: [] }),
    __pregel_send: (items: typeof writes) => writes.push(...items),
  };
  try {
    for (const writer of [...(kwargs.middle ?? []), kwargs.last as NodeWriter]) {
      await writer.invoke({ structuredResponse: {} }, { callbacks: [], configurable });
    }
  } catch {
    return { filtersReplies: true, hasHookNode: true };
  }
  return { filtersReplies: writes.length > 0, hasHookNode: writes.some(([name]) => name !== "structuredResponse") };
}

/** Returns the content of each tool result in `messages` after the hooks of `middleware`, by tool call id. */
export async function redactToolResults(
  middleware: Iterable<Middleware>,
  { reply, results, context }: { reply: unknown; results: readonly Message[]; context: object },
): Promise<Map<string | undefined, Message["content"]>> {
  let messages: readonly unknown[] = [reply, ...results];
  for (const { beforeModel } of middleware) {
    const update = await (beforeModel as Hook)({ messages }, { context });
    messages = (update as { messages?: unknown[] } | undefined)?.messages ?? messages;
  }
  const redactedResults = messages.slice(1).map(normalizeMessage);
  return new Map(redactedResults.map((message) => [message.tool_call_id, message.content]));
}
