import type { QuarantineMode } from "../../events/events.ts";
import { clearRealTimer, getRealMonotonicTime, setRealInterval } from "../../util/timers.ts";
import type { RunLog } from "../log/run-log.ts";

const CHECK_INTERVAL_MS = 20;

/** A run's first stay lasts this long, and each further crash doubles it, so that a slow crash is attributed too. */
const BASE_DURATION_MS = 2000;

export interface QuarantineClient {
  /** Called when `tryEnter` will succeed. */
  onAvailable(): void;
  /** Called when the run has executed long enough without a crash. It keeps executing. */
  onCleared(): void;
}

/** The number of crashes from which a run starts in the quarantine. */
export function getQuarantineThreshold(maxCrashes: number): number {
  return Math.max(maxCrashes - 2, 1);
}

/**
 * Starts the runs that have been through repeated crashes one at a time, so that the next crash can be attributed to
 * one of them. A stay is limited in time, so a run that hangs does not block the others.
 */
export class Quarantine {
  readonly #threshold: number;
  readonly #waitingRuns = new Map<RunLog, QuarantineClient>();
  /** The runs that entered and still execute, including cleared ones. */
  readonly #executingRuns = new Set<RunLog>();
  #occupant: { readonly run: RunLog; readonly client: QuarantineClient; readonly deadline: number } | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(maxCrashes: number) {
    this.#threshold = getQuarantineThreshold(maxCrashes);
  }

  isRequired(run: RunLog): boolean {
    return run.crashCount >= this.#threshold;
  }

  /** Returns `undefined` if `run` has to wait. Even the first run waits one interval, so that all can be compared. */
  tryEnter(run: RunLog, client: QuarantineClient): QuarantineMode | undefined {
    if (this.#occupant?.run === run) {
      this.#executingRuns.add(run);
      return this.#executingRuns.size === 1 ? "alone" : "shared";
    }
    this.#waitingRuns.set(run, client);
    this.#timer ??= setRealInterval(() => this.#admitNextRun(), CHECK_INTERVAL_MS);
    this.#timer.ref();
    return undefined;
  }

  leave(run: RunLog): void {
    this.#waitingRuns.delete(run);
    this.#executingRuns.delete(run);
    if (this.#occupant?.run === run) this.#occupant = undefined;
  }

  stop(): void {
    clearRealTimer(this.#timer);
  }

  #admitNextRun(): void {
    const occupant = this.#occupant;
    if (occupant) {
      if (getRealMonotonicTime() < occupant.deadline) return;
      // A run that makes no progress stays for as long as it blocks no other run, since it may yet crash.
      if (this.#waitingRuns.size === 0 && !occupant.run.hasProgressSinceStart) return;
      this.#occupant = undefined;
      occupant.client.onCleared();
    }
    const waitingRuns = [...this.#waitingRuns];
    // The run that was in the quarantine at the last crash goes first, so that it executes alone.
    const next = waitingRuns.find(([run]) => run.wasQuarantinedAtCrash) ?? waitingRuns[0];
    if (!next) {
      clearRealTimer(this.#timer);
      this.#timer = undefined;
      return;
    }
    const [run, client] = next;
    this.#waitingRuns.delete(run);
    // Only a run that waits for the timer needs it to keep the process alive.
    if (this.#waitingRuns.size === 0) this.#timer?.unref();
    const deadline = getRealMonotonicTime() + BASE_DURATION_MS * 2 ** (run.crashCount - this.#threshold);
    this.#occupant = { run, client, deadline };
    client.onAvailable();
  }
}
