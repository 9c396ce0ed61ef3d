import { GraphportError } from "../../core/errors.ts";
import type { Limits } from "../../core/limits.ts";
import { Semaphore } from "../../util/semaphore.ts";
import { Quarantine } from "./quarantine.ts";

/** Decides whether the runtime accepts another run, and how many runs execute at once. */
export class Admission {
  readonly runSlots: Semaphore;
  readonly quarantine: Quarantine;
  /** The number of runs that this process owns and that wait to start. */
  queuedRunCount = 0;
  /** The number of threads with a run that waits for any worker of the cluster, at the last recovery sweep. */
  backlogCount = 0;
  /** Whether this process takes the runs of dead processes, dispatched runs and any due work, or only its own. */
  takesSharedWork = false;
  isClosing = false;
  isClosed = false;
  readonly #maxRuns: number;

  constructor({ maxRuns, maxCrashes }: Limits) {
    this.quarantine = new Quarantine(maxCrashes);
    this.#maxRuns = maxRuns;
    this.runSlots = new Semaphore(maxRuns);
  }

  assertOpen(): void {
    if (this.isClosing) throw createShutdownError();
  }

  /** `isThreadFree` is whether the run's thread would let it start immediately. */
  assertCapacity(isThreadFree: boolean): void {
    this.assertOpen();
    const canStartOrQueue = this.queuedRunCount < this.#maxRuns || (isThreadFree && !this.runSlots.isFull);
    if (canStartOrQueue && this.backlogCount < this.#maxRuns) return;
    const message = `The agent has too many runs waiting (maxRuns is ${this.#maxRuns}). Try again shortly.`;
    throw new GraphportError("overloaded", message);
  }
}

export function createShutdownError(): GraphportError {
  return new GraphportError("unavailable", "The agent is shutting down. Try again shortly.");
}
