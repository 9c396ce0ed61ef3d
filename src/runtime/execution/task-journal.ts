import { getParentKey, ScopedKeyMap } from "../../context/step-scope.ts";
import type { ToolStatus } from "../../core/output.ts";
import type { Update } from "../../core/program.ts";
import type { Answer, Question } from "../../core/question.ts";
import type { EventByType, TaskOutput, Wait } from "../../events/events.ts";

/** The latest event for one key of a task. `index` is that event's index in the run. */
export type JournalEntry = { readonly index: number } & (
  | { readonly type: "result" | "error" }
  | { readonly type: "waiting"; readonly wait: Wait }
  | { readonly type: "asked" | "expired"; readonly question: Question }
  | {
      readonly type: "answer";
      readonly question: Question;
      readonly answer: Answer;
      readonly principal?: string;
      readonly at?: number;
    }
);

/** Whether the entry's operation has yet to complete. */
export function isPending(entry: JournalEntry | undefined): boolean {
  return entry?.type === "asked" || entry?.type === "waiting";
}

/** How far a task's output and entries have got. A retry restores it to before the first failed step. */
interface OutputPosition {
  /** The index of the latest entry that the node appended. Answers are appended by callers. */
  lastEntryIndex: number | undefined;
  /** An attempt has caught up when it requests an entry at or after this index. */
  replayEndIndex: number | undefined;
  /** The number of artifacts outside steps at the latest entry. */
  artifactCount: number;
  /** The index of the first content event after the latest entry. */
  provisionalContentIndex: number | undefined;
}

/** The journal entries and output of all attempts at one task. */
export class TaskJournal {
  /** Present once the task has finished. */
  writes: readonly Update[] | undefined;
  entries: ScopedKeyMap<JournalEntry> | undefined;
  toolCalls: ScopedKeyMap<{ readonly id: string; readonly status: ToolStatus }> | undefined;
  /** The events that completed an operation, in log order. */
  readonly completions: { readonly key: string; readonly index: number }[] = [];
  position: OutputPosition = {
    lastEntryIndex: undefined,
    replayEndIndex: undefined,
    artifactCount: 0,
    provisionalContentIndex: undefined,
  };
  /** The number of artifacts that were emitted outside steps and not retracted. */
  artifactCount = 0;
  failedAttemptCount = 0;
  /** When the attempt after the last failed one may start. */
  retryAt: number | undefined;
  /** By key of a failed step, or of a call that may fail: the position before its first entry. */
  #positionsBeforeErrors: Map<string, OutputPosition> | undefined;
  /** Event ranges after a discarded error or answer, whose completions have no order that an attempt could reproduce. */
  #unorderedRanges: [start: number, end: number][] | undefined;
  /** The keys of the steps that emitted content. */
  #contentStepKeys: Set<string> | undefined;
  /** By step key: the last attempt in this process that started the step. */
  #stepOwners: Map<string, object> | undefined;

  addContent({ type, stepKey }: TaskOutput, index: number): void {
    this.position.provisionalContentIndex ??= index;
    if (stepKey !== undefined) this.#contentStepKeys = (this.#contentStepKeys ?? new Set()).add(stepKey);
    else if (type === "artifact") this.artifactCount++;
  }

  /** Adds an entry that the node appended. The output before it is no longer provisional. */
  addEntry(key: string, entry: JournalEntry, persistedEventCount: number = entry.index): void {
    if (entry.type === "error" || (entry.type === "waiting" && entry.wait.kind === "agent")) {
      this.#positionsBeforeErrors ??= new Map();
      const provisionalContentIndex = this.position.provisionalContentIndex ?? entry.index;
      this.#positionsBeforeErrors.set(key, { ...this.position, provisionalContentIndex });
    }
    const previous = this.entries?.get(key);
    // The operations that followed the answer to a replaced question now follow the answer to its replacement.
    if (previous && "question" in previous && "question" in entry && previous.question.id !== entry.question.id) {
      this.#unorderedRanges ??= [];
      if (!isPending(previous)) this.#unorderedRanges.push([previous.index, entry.index]);
    }
    this.setEntry(key, entry);
    this.position = {
      lastEntryIndex: entry.index,
      replayEndIndex: persistedEventCount,
      artifactCount: this.artifactCount,
      provisionalContentIndex: undefined,
    };
  }

  setEntry(key: string, entry: JournalEntry): void {
    this.entries ??= new ScopedKeyMap();
    this.entries.set(key, entry);
    if (!isPending(entry)) this.completions.push({ key, index: entry.index });
  }

  /** Whether a new attempt is expected to request the completion at `index`, before any later completion. */
  isAwaitable(key: string, index: number): boolean {
    if (this.entries?.get(key)?.index !== index || this.#hasCompletedAncestor(key, ["result", "error"])) return false;
    return !this.#unorderedRanges?.some(([start, end]) => index > start && index < end);
  }

  /** Discards the errors of failed steps, so that the next attempt reruns them and repeats the output after them. */
  discardErrors(eventIndex: number): void {
    const failedSteps = [...(this.#positionsBeforeErrors ?? [])].filter(
      ([key]) => this.entries?.get(key)?.type === "error" && !this.#hasCompletedAncestor(key, ["result"]),
    );
    for (const [key] of failedSteps) {
      this.entries?.delete(key);
      this.#positionsBeforeErrors?.delete(key);
    }
    const position = failedSteps[0]?.[1];
    if (!position) return;
    this.position = position;
    this.#unorderedRanges ??= [];
    this.#unorderedRanges.push([position.lastEntryIndex ?? 0, eventIndex]);
  }

  /** Describes the content that a new attempt will emit again, in a run of `eventCount` events. */
  getProvisionalContent(eventCount: number): Omit<EventByType<"retracted">, "type" | "task"> | undefined {
    const { provisionalContentIndex } = this.position;
    const from = provisionalContentIndex ?? eventCount;
    const stepKeys = [...(this.#contentStepKeys ?? [])];
    const steps = stepKeys.filter((key) => !this.entries?.has(key));
    if (steps.length === 0 && provisionalContentIndex === undefined) return undefined;
    const keptSteps = stepKeys.filter((key) => (this.entries?.get(key)?.index ?? -1) > from);
    return {
      from,
      steps: steps.length > 0 ? steps : undefined,
      keptSteps: keptSteps.length > 0 ? keptSteps : undefined,
    };
  }

  retractProvisionalContent(steps: readonly string[] = []): void {
    this.position.provisionalContentIndex = undefined;
    this.artifactCount = this.position.artifactCount;
    for (const key of steps) this.#contentStepKeys?.delete(key);
  }

  setStepOwner(key: string, attempt: object): void {
    this.#stepOwners = (this.#stepOwners ?? new Map()).set(key, attempt);
  }

  getStepOwner(key: string): object | undefined {
    return this.#stepOwners?.get(key);
  }

  #hasCompletedAncestor(key: string, types: readonly JournalEntry["type"][]): boolean {
    for (let ancestor = getParentKey(key); ancestor !== undefined; ancestor = getParentKey(ancestor)) {
      const entry = this.entries?.get(ancestor);
      if (entry && types.includes(entry.type)) return true;
    }
    return false;
  }
}
