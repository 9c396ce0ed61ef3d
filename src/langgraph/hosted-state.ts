import type { Publication, PublicationRequest, State, Update } from "../core/program.ts";
import type { Json, JsonObject } from "../util/json.ts";
import {
  applyChainsPatch,
  type CheckpointChains,
  getRootChannelValues,
  isDataChannel,
  ROOT_CHAIN_KEY,
} from "./checkpoints.ts";
import type { Interrupt } from "./interrupts.ts";
import { applyPatch, createPatch, type Patch } from "./patch.ts";
import { moveLateResults, updatePlaceholders } from "./tool-results.ts";

/** What a thread holds for a hosted graph. */
export interface HostedState {
  /** Empty if the graph has its own checkpointer. */
  readonly checkpoints: CheckpointChains;
  /** The text that the last run emitted, if that run ended early. The next run repairs the history and clears it. */
  readonly partialReplyText: string | null;
}

/** An update to `HostedState`. An absent property is left unchanged. */
interface HostedUpdate {
  readonly checkpointsPatch?: Patch;
  readonly partialReplyText?: string | null;
  /** Not merged into the state: it belongs to the run, and `findResumeState` reads it from the run's writes. */
  readonly resumeState?: ResumeState;
  readonly rebase?: Rebase;
}

/** How to merge a patch into a thread that other runs changed while the patch's run was paused. It is stored. */
export interface Rebase {
  /** By channel: the value that the run changed. The difference from it is applied to the thread's value. */
  readonly bases: Readonly<Record<string, Json>>;
  /** The values that replace those of the thread whole. */
  readonly overwrites: JsonObject;
}

/** The data, besides the checkpoints, that another process needs to resume a run. */
export interface ResumeState {
  /** If the graph has its own checkpointer: the id of its latest checkpoint before this run, or "" for none. */
  readonly previousCheckpointId?: string;
  /** The latest pause of this run. */
  readonly pause?: Pause;
}

/** The graph stopped at `interrupts` or, if that is empty and `answers` is absent, at a breakpoint. */
export interface Pause {
  /** The key of the task that asks the questions: "pause-1", "pause-2" and so on. */
  readonly taskKey: string;
  readonly checkpointId: string;
  readonly nextNodes: readonly string[];
  readonly interrupts: readonly Interrupt[];
  /** At a breakpoint: the tool calls that run next, for the approver to review. */
  readonly pendingToolCalls?: Json;
  /** The latest tool calls of this turn. */
  readonly openCallIds?: readonly string[];
  /** By interrupt id. Set once every question has been answered. */
  readonly answers?: JsonObject;
}

// The storage format of the types above. Existing stores use these property names, so they must not change.
type StoredState = {
  readonly checkpoints: CheckpointChains;
  readonly cut: string | null;
  /** The open tool calls of the paused runs, by run id. */
  readonly waitingCalls?: Readonly<Record<string, readonly string[]>>;
};
type StoredUpdate = {
  readonly checkpoints?: Patch;
  readonly cut?: string | null;
  readonly note?: StoredResumeState;
  readonly rebase?: Rebase;
  /** Replaces one entry of `waitingCalls`. */
  readonly waiting?: { readonly runId: string; readonly callIds: readonly string[] };
};
type StoredResumeState = { readonly after?: string; readonly pause?: StoredPause };
type StoredPause = Pick<Pause, "interrupts" | "answers" | "openCallIds"> & {
  readonly key: string;
  readonly at: string;
  readonly next: readonly string[];
  readonly calls?: Json;
};

/** Stands for all the DeltaChannels of the root graph, which have no values in a checkpoint. */
export const DELTA_CHANNELS = "__delta__";

export const INITIAL_STATE = encodeState({ checkpoints: {}, partialReplyText: null });

export function encodeState({ checkpoints, partialReplyText }: HostedState): StoredState {
  return { checkpoints, cut: partialReplyText };
}

export function decodeState(state: State): HostedState {
  const { checkpoints, cut: partialReplyText } = state as StoredState;
  return { checkpoints, partialReplyText };
}

export function encodeUpdate({ checkpointsPatch, partialReplyText, resumeState, rebase }: HostedUpdate): StoredUpdate {
  const note = resumeState && encodeResumeState(resumeState);
  return { checkpoints: checkpointsPatch, note, cut: partialReplyText, rebase };
}

/** The runtime detects changes by top-level key, so the state counts the changes of each root channel under this key. */
export function toRevisionKey(channel: string): string {
  return `revision:${channel}`;
}

export function listWaitingCallIds(state: State): string[] {
  return Object.values((state as StoredState).waitingCalls ?? {}).flat();
}

export function mergeWrites(state: State, writes: readonly Update[]): State {
  const merged: Record<string, unknown> = { ...state };
  const countRevision = (channel: string): void => {
    merged[toRevisionKey(channel)] = Number(merged[toRevisionKey(channel)] ?? 0) + 1;
  };
  for (const { checkpoints: patch, cut, rebase, waiting } of writes as readonly StoredUpdate[]) {
    const { checkpoints: before, waitingCalls } = merged as StoredState;
    if (cut !== undefined) merged.cut = cut;
    if (waiting) Object.assign(merged, applyWaitingCalls({ checkpoints: before, waitingCalls }, waiting));
    if (!patch) continue;
    const patched = applyChainsPatch(before, patch);
    const after = rebase ? applyRebase(before, patched, rebase) : patched;
    merged.checkpoints = after;
    const oldValues = getRootChannelValues(before);
    for (const [name, value] of Object.entries(getRootChannelValues(after))) {
      if (value !== oldValues[name] && isDataChannel(name)) countRevision(name);
    }
    if (after[ROOT_CHAIN_KEY]?.earlier !== before[ROOT_CHAIN_KEY]?.earlier) countRevision(DELTA_CHANNELS);
  }
  return merged;
}

/** Marks the run's open tool calls as waiting while it is paused. */
export function preparePublication({ runId, writes }: PublicationRequest): Publication {
  const callIds = findResumeState(writes).pause?.openCallIds ?? [];
  return { prefix: { waiting: { runId, callIds: [] } }, suffix: { waiting: { runId, callIds } } };
}

/** Returns the last resume state in the `writes` of one run. */
export function findResumeState(writes: readonly Update[]): ResumeState {
  const stored = (writes as readonly StoredUpdate[]).findLast((write) => write.note)?.note;
  return { previousCheckpointId: stored?.after, pause: stored?.pause && decodePause(stored.pause) };
}

export function listPauses(writes: readonly Update[]): Pause[] {
  return (writes as readonly StoredUpdate[]).flatMap(({ note }) => (note?.pause ? [decodePause(note.pause)] : []));
}

function applyWaitingCalls(
  { checkpoints, waitingCalls = {} }: Omit<StoredState, "cut">,
  { runId, callIds }: NonNullable<StoredUpdate["waiting"]>,
): Omit<StoredState, "cut"> {
  const { [runId]: previousIds, ...otherCalls } = waitingCalls;
  const { messages } = getRootChannelValues(checkpoints);
  const isWaiting = callIds.length > 0;
  const changedIds = isWaiting ? callIds : previousIds;
  return {
    checkpoints:
      changedIds && Array.isArray(messages)
        ? withRootValues(checkpoints, { messages: updatePlaceholders(messages, changedIds, isWaiting) })
        : checkpoints,
    waitingCalls: isWaiting ? { ...otherCalls, [runId]: callIds } : otherCalls,
  };
}

function applyRebase(before: CheckpointChains, after: CheckpointChains, rebase: Rebase): CheckpointChains {
  const values = { ...getRootChannelValues(after), ...rebase.overwrites };
  for (const [name, base] of Object.entries(rebase.bases)) {
    const threadValue = getRootChannelValues(before)[name];
    const value = values[name] as Json;
    if (threadValue === undefined) continue;
    if (typeof base === "number") values[name] = Number(value) + (Number(threadValue) - base);
    else values[name] = applyPatch(threadValue, createPatch(base, value, {}) ?? {}, {});
  }
  const { messages } = values;
  const hasNewMessages = Array.isArray(messages) && messages !== getRootChannelValues(before).messages;
  return withRootValues(after, hasNewMessages ? { ...values, messages: moveLateResults(messages) } : values);
}

function withRootValues(chains: CheckpointChains, values: JsonObject): CheckpointChains {
  const root = chains[ROOT_CHAIN_KEY];
  return root ? { ...chains, [ROOT_CHAIN_KEY]: { ...root, values: { ...root.values, ...values } } } : chains;
}

function encodeResumeState({ previousCheckpointId, pause }: ResumeState): StoredResumeState {
  return { after: previousCheckpointId, pause: pause && encodePause(pause) };
}

function encodePause({ taskKey, checkpointId, nextNodes, pendingToolCalls, ...fields }: Pause): StoredPause {
  return { key: taskKey, at: checkpointId, next: nextNodes, calls: pendingToolCalls, ...fields };
}

function decodePause({ key, at, next, calls, ...fields }: StoredPause): Pause {
  return { taskKey: key, checkpointId: at, nextNodes: next, pendingToolCalls: calls, ...fields };
}
