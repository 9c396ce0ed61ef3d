import { GraphportError } from "../core/errors.ts";
import type { StateUpgrader, StoredState } from "../core/program.ts";
import type { JsonObject } from "../util/json.ts";
import {
  type CheckpointChain,
  isDataChannel,
  parseChainKey,
  SENDS_CHANNEL,
  TRIGGER_PREFIX,
  toNodePath,
} from "./checkpoints.ts";
import type { CompiledGraph, GraphSource } from "./graph-source.ts";
import { decodeState, INITIAL_STATE, mergeWrites } from "./hosted-state.ts";

/** The channel names of a graph and of its subgraphs, by node path such as "outer|inner". The root's path is "". */
type ChannelNames = Readonly<Record<string, readonly string[]>>;

/** LangGraph ignores the stored values of channels that a graph lacks, and drops them with its next checkpoint. */
export function createUpgrader({ graph }: GraphSource): StateUpgrader {
  const graphs: [string, CompiledGraph][] = [["", graph], ...graph.getSubgraphs(undefined, true)];
  const channels = Object.fromEntries(graphs.map(([path, { channels }]) => [path, Object.keys(channels).sort()]));
  return {
    channels,
    assertCompatible: (stored) => assertCompatible(stored, channels),
  };
}

function assertCompatible(stored: StoredState, currentChannels: ChannelNames): void {
  const { checkpoints, partialReplyText } = decodeState(
    mergeWrites({ ...INITIAL_STATE, ...stored.base }, stored.writes),
  );
  for (const [key, chain] of Object.entries(checkpoints)) {
    const { threadId, namespace } = parseChainKey(key);
    const path = toNodePath(namespace);
    const currentNames = currentChannels[path];
    if (threadId !== "" || !currentNames || !chain.head) continue;
    const usedNames = listUsedChannels(chain);
    const isUnfinished = partialReplyText === null && usedNames.some((name) => name.startsWith(TRIGGER_PREFIX));
    const previousNames = (stored.channels as ChannelNames | undefined)?.[path] ?? usedNames;
    const hasNewChannel = currentNames.some((name) => isDataChannel(name) && !previousNames.includes(name));
    // Between turns, a channel may be removed. If one is also added, that may be a rename, which would lose its value.
    const isRequired = (name: string): boolean => isUnfinished || (hasNewChannel && isDataChannel(name));
    const missingName = usedNames.find((name) => !currentNames.includes(name) && isRequired(name));
    if (missingName === undefined) continue;
    const subject = missingName.startsWith(TRIGGER_PREFIX)
      ? `is waiting to run the node "${missingName.slice(TRIGGER_PREFIX.length)}"`
      : `has a value in the channel "${missingName}"`;
    throw new GraphportError(
      "graph_changed",
      `The thread ${subject}, which ${path ? `the subgraph "${path}"` : "the graph"} no longer has. ` +
        "Restore it to continue; nothing is lost.",
    );
  }
}

/** Lists the channels that have a value or a pending write, and the trigger of each node that is scheduled. */
function listUsedChannels({ values, writes, earlier = {} }: CheckpointChain): string[] {
  const allWrites = [...writes, ...Object.values(earlier).flatMap((checkpoint) => checkpoint.writes)];
  const pendingEntries = allWrites.flatMap(({ to }) => Object.entries(to));
  return [...Object.entries(values), ...pendingEntries].flatMap(([name, value]) => {
    if (name === SENDS_CHANNEL) return [value].flat(2).map((send) => TRIGGER_PREFIX + (send as JsonObject).node);
    if (!name.startsWith(TRIGGER_PREFIX)) return isDataChannel(name) ? [name] : [];
    // A deferred node's trigger is stored as an array, which is empty unless the node is scheduled.
    return Array.isArray(value) && value.length === 0 ? [] : [name];
  });
}
