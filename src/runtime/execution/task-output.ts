import { getCurrentStepKey } from "../../context/step-scope.ts";
import type { Output, ToolCallUpdate } from "../../core/output.ts";
import { isContentEvent } from "../../events/events.ts";
import { yieldToEventLoop } from "../../util/timers.ts";
import type { Execution } from "./execution.ts";
import type { TaskJournal } from "./task-journal.ts";

/** A `ctx.step` whose effect is running, or whose outcome is not yet delivered. */
export interface RunningStep {
  readonly key: string;
  readonly parent: RunningStep | undefined;
  /** Content that a step emits is retracted unless the step is recorded. */
  hasEmittedContent: boolean;
  artifactCount: number;
  /** The number of waits in progress in this step and its nested steps. */
  waitCount: number;
}

interface OutputOwner {
  readonly id: string;
  readonly execution: Execution;
  readonly journal: TaskJournal;
  readonly hasEnded: boolean;
}

/**
 * Appends one attempt's output, attributed to the step that emitted it. While the attempt replays, it suppresses the
 * output outside steps, which is already in the log.
 */
export class TaskOutputWriter {
  readonly #owner: OutputOwner;
  /** Replay ends at the first entry that the previous attempt had not received when it appended its last one. */
  readonly #replayEndIndex: number;
  /** The output since the node last requested a journal entry. It is absent unless the attempt is replaying. */
  #suppressedOutput: Output[] | undefined;
  #caughtUp: Promise<void> | undefined;
  #runningSteps: Map<string, RunningStep> | undefined;

  constructor(owner: OutputOwner, replayEndIndex: number | undefined) {
    this.#owner = owner;
    this.#replayEndIndex = replayEndIndex ?? 0;
    this.#suppressedOutput = replayEndIndex === undefined ? undefined : [];
  }

  /** The running step in whose effect the calling code runs. */
  get currentStep(): RunningStep | undefined {
    const key = this.#runningSteps && getCurrentStepKey(this.#owner);
    return key === undefined ? undefined : this.#runningSteps?.get(key);
  }

  get isReplaying(): boolean {
    return this.#suppressedOutput !== undefined && !this.#caughtUp;
  }

  /** Whether any running step is not waiting. */
  get hasActiveStep(): boolean {
    return this.#runningSteps?.values().some((step) => step.waitCount === 0) ?? false;
  }

  beginStep(key: string): RunningStep {
    const step = { key, parent: this.currentStep, hasEmittedContent: false, artifactCount: 0, waitCount: 0 };
    this.#runningSteps ??= new Map();
    this.#runningSteps.set(key, step);
    return step;
  }

  endStep({ key }: RunningStep): void {
    this.#runningSteps?.delete(key);
  }

  /** Marks the current step and its ancestors as waiting until `promise` settles. */
  async trackWait<T>(promise: Promise<T>): Promise<T> {
    const { currentStep } = this;
    for (let step = currentStep; step; step = step.parent) step.waitCount++;
    try {
      return await promise;
    } finally {
      for (let step = currentStep; step; step = step.parent) step.waitCount--;
    }
  }

  emit(output: Output): void {
    const step = this.currentStep;
    if (step && isContentEvent(output)) step.hasEmittedContent = true;
    if (this.#owner.hasEnded) this.#owner.execution.discardOutput();
    // A running step has no recorded outcome, so its earlier output was retracted and must not be suppressed.
    else if (step || !this.#suppressedOutput) this.#appendOutput(output, step);
    else this.#suppressedOutput.push(output);
  }

  emitToolCall(id: string, card: ToolCallUpdate): void {
    this.emit({ type: "tool", id, card });
  }

  /** Like `emitToolCall`, for an update that cannot be a repetition and so is never suppressed. */
  appendToolCall(id: string, card: ToolCallUpdate): void {
    if (!this.#owner.hasEnded) this.#appendOutput({ type: "tool", id, card });
  }

  /** Called when the node requests the entry at `eventIndex`, which is delivered after any returned promise resolves. */
  reachEntry(eventIndex: number): Promise<void> | undefined {
    if (!this.#suppressedOutput) return undefined;
    this.#suppressedOutput = [];
    if (eventIndex < this.#replayEndIndex) return undefined;
    // Continuations of earlier entries run first, because their output is in the log too.
    this.#caughtUp ??= yieldToEventLoop().then(() => this.endReplay());
    return this.#caughtUp;
  }

  /** If the node has not caught up, it took another path, and the output that was suppressed on that path is new. */
  endReplay(): void {
    const newOutput = this.#caughtUp ? undefined : this.#suppressedOutput;
    this.#suppressedOutput = undefined;
    for (const output of newOutput ?? []) if (!this.#owner.hasEnded) this.#appendOutput(output);
  }

  #appendOutput(output: Output, step?: RunningStep): void {
    const { id: task, execution } = this.#owner;
    const stepKey = step?.key;
    if (output.type === "text" || output.type === "thought") {
      if (output.text !== "") execution.appendOutput({ type: output.type, task, stepKey, text: output.text });
    } else if (output.type === "artifact") {
      const id = step ? `${task}:${stepKey}#${step.artifactCount}` : `${task}#${this.#owner.journal.artifactCount}`;
      if (step) step.artifactCount++;
      execution.appendOutput({ ...output, task, stepKey, id });
    } else execution.appendOutput(isContentEvent(output) ? { ...output, task, stepKey } : { ...output, task });
  }
}
