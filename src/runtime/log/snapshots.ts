import type { Program, State } from "../../core/program.ts";
import { isWaitingStatus } from "../../core/run-status.ts";
import type { StateSchema, StoredScheduledMessage } from "../../events/events.ts";
import type { Snapshot } from "../../store/store.ts";
import { cloneAsJson } from "../../util/json.ts";
import { LazyState } from "./lazy-state.ts";
import { RunLog } from "./run-log.ts";
import type { ThreadMetadata, ThreadProjection } from "./thread-projection.ts";

interface SnapshotBody {
  readonly format: number;
  readonly metadata: ThreadMetadata;
  readonly channels: readonly string[];
  readonly state: State;
  readonly waitingRuns: readonly WaitingRunSnapshot[];
  readonly scheduledMessages: readonly StoredScheduledMessage[];
}

interface WaitingRunSnapshot extends Pick<RunLog, "id" | "events" | "commitSeqs" | "baseSchema"> {
  readonly baseState: State;
  /** Absent if it is the thread's state. */
  readonly syncedState?: State;
}

interface SnapshotAgent {
  readonly agent: { readonly program: Program };
  readonly stateReader: { isCurrent(schema: StateSchema | undefined): boolean };
}

export interface SnapshotDependencies {
  readonly agents: { findAgent(name: string | undefined): SnapshotAgent | undefined };
}

const SNAPSHOT_FORMAT = 3;

/** Each waiting run adds a copy of the state, so a thread with more of them gets no snapshot. */
const MAX_WAITING_RUNS = 8;

const MIN_TAIL_BYTES = 64 * 1024;

/**
 * Creates a snapshot whenever the log after the previous snapshot is larger than that snapshot. The total cost is
 * then linear in the log's size, and loading a thread reads at most about twice its state.
 */
export class Snapshotter {
  readonly #dependencies: SnapshotDependencies;
  #snapshotBytes = 0;
  #tailBytes = 0;

  constructor(dependencies: SnapshotDependencies) {
    this.#dependencies = dependencies;
  }

  addTailBytes(byteCount: number): void {
    this.#tailBytes += byteCount;
  }

  /** Returns the body of a new snapshot, if one is due and every open run is waiting. */
  createSnapshotIfDue(projection: ThreadProjection): string | undefined {
    const { metadata, openRuns } = projection;
    const isDue = this.#tailBytes > Math.max(MIN_TAIL_BYTES, this.#snapshotBytes);
    if (!isDue || !metadata || openRuns.size > MAX_WAITING_RUNS) return undefined;
    const runs = [...openRuns.values()];
    if (runs.some((run) => !isWaitingStatus(run.status) || run.persistedCount < run.events.length)) return undefined;
    const program = this.#findProgram(metadata, runs);
    if (!program) return undefined;
    this.#snapshotBytes = this.#tailBytes;
    this.#tailBytes = 0;
    const toJson = (state: LazyState | undefined): State | undefined => cloneAsJson(state?.resolve(program), "state");
    try {
      const body = JSON.stringify({
        format: SNAPSHOT_FORMAT,
        metadata,
        channels: getChannelNames(program),
        state: toJson(projection.state),
        waitingRuns: runs.map(({ id, events, commitSeqs, baseSchema, baseState, syncedState }) => ({
          id,
          events,
          commitSeqs,
          baseSchema,
          baseState: toJson(baseState),
          syncedState: syncedState === projection.state ? undefined : toJson(syncedState),
        })),
        scheduledMessages: [...(projection.scheduledMessages?.values() ?? [])],
      });
      const compactState = new LazyState(projection.state.resolve(program), body.length);
      for (const run of runs) if (run.syncedState === projection.state) run.syncedState = compactState;
      projection.state = compactState;
      this.#snapshotBytes = body.length;
      return body;
    } catch {
      // A reducer may return a value that JSON cannot hold. Replaying the log still reproduces that state.
      return undefined;
    }
  }

  /** A snapshot is only a cache, so one that is damaged, or has another format or other channels, is ignored. */
  restoreSnapshot(projection: ThreadProjection, { seq, body }: Snapshot): void {
    try {
      const { format, metadata, channels, state, waitingRuns, scheduledMessages } = JSON.parse(body) as SnapshotBody;
      const program = format === SNAPSHOT_FORMAT && metadata.settings && this.#findProgram(metadata, waitingRuns);
      if (!program || String(channels) !== String(getChannelNames(program))) return;
      const threadState = new LazyState(state, body.length);
      const runs = waitingRuns.map((run) => restoreRun(run, threadState));
      projection.scheduledMessages = new Map(scheduledMessages.map((message) => [message.id, message]));
      projection.seq = seq;
      projection.metadata = metadata;
      projection.state = threadState;
      for (const run of runs) projection.addRun(run);
      this.#snapshotBytes = body.length;
    } catch {
      return;
    }
  }

  /** Returns `undefined` unless all the state has the program's schema. Merging it into other channels could lose data. */
  #findProgram(metadata: ThreadMetadata, runs: readonly Pick<RunLog, "baseSchema">[]): Program | undefined {
    const { agent, stateReader } = this.#dependencies.agents.findAgent(metadata.agent) ?? {};
    const schemas = [metadata.schema, ...runs.map((run) => run.baseSchema)];
    return schemas.every((schema) => stateReader?.isCurrent(schema)) ? agent?.program : undefined;
  }
}

function restoreRun(snapshot: WaitingRunSnapshot, threadState: LazyState): RunLog {
  const run = new RunLog(snapshot.id);
  run.loadEvents(snapshot.events);
  for (const seq of snapshot.commitSeqs) run.commitSeqs.push(seq);
  run.markPersisted();
  run.setBaseState(new LazyState(snapshot.baseState), snapshot.baseSchema);
  run.syncedState = snapshot.syncedState ? new LazyState(snapshot.syncedState) : threadState;
  return run;
}

function getChannelNames(program: Program): string[] {
  return Object.keys(program.createInitialState());
}
