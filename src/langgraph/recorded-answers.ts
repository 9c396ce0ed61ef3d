import { isDeepStrictEqual } from "node:util";
import { isPlainObject, type Json } from "../util/json.ts";
import type { Pause } from "./hosted-state.ts";
import type { Interrupt } from "./interrupts.ts";

const ID_KEY_PATTERN = /^(id|uuid)$|_id$|[a-z]I[dD]$/;
const UUID_PATTERN = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/gi;

interface RecordedAnswer {
  /** The interrupt as it was shown. */
  readonly interrupt: Interrupt;
  readonly answer: Json;
  /** The interrupt as this process first raised it, if its ids differed. */
  replayedInterrupt?: Interrupt;
}

/**
 * The answers that a run got for the interrupts of another process. LangGraph passes an answer to `interrupt` whatever
 * its value has become, so each interrupt is raised again first, and gets its answer only if it shows the same things.
 */
export class RecordedAnswers {
  readonly #answers = new Map<string, RecordedAnswer>();

  /** `pauses` are the run's, oldest first. Each is stored with its interrupts, and then again with its answers. */
  constructor(pauses: readonly Pause[]) {
    const interruptsById = new Map<string, Interrupt>();
    for (const { interrupts, answers = {} } of pauses) {
      for (const interrupt of interrupts) {
        interruptsById.set(interrupt.id, interrupt);
        this.#answers.delete(interrupt.id);
      }
      for (const [id, answer = null] of Object.entries(answers)) {
        const interrupt = interruptsById.get(id);
        if (interrupt) this.#answers.set(id, { interrupt, answer });
      }
    }
  }

  /** Whether `interrupt` differs only in ids, so that one more execution must show if the node generates them. */
  needsSecondReplay(interrupt: Interrupt): boolean {
    const recorded = this.#answers.get(interrupt.id);
    if (!recorded || recorded.replayedInterrupt || isDeepStrictEqual(recorded.interrupt, interrupt)) return false;
    if (!isDeepStrictEqual(maskIds(recorded.interrupt), maskIds(interrupt))) return false;
    recorded.replayedInterrupt = interrupt;
    return true;
  }

  /** Returns the answer to `interrupt` if it is still valid. Each answer is returned once. */
  takeAnswer(interrupt: Interrupt): Json | undefined {
    const recorded = this.#answers.get(interrupt.id);
    this.#answers.delete(interrupt.id);
    if (!recorded) return undefined;
    const { interrupt: shown, replayedInterrupt = interrupt, answer } = recorded;
    const isUnchanged =
      isDeepStrictEqual(maskIds(shown), maskIds(interrupt)) && hasSameStableValues(shown, replayedInterrupt, interrupt);
    return isUnchanged ? answer : undefined;
  }
}

/** Whether `shown` has each value on which two executions agree. All three have the same structure. */
function hasSameStableValues(shown: unknown, first: unknown, second: unknown): boolean {
  if (isDeepStrictEqual(first, second)) return isDeepStrictEqual(shown, second);
  if (typeof second !== "object" || second === null) return true;
  return Object.entries(second).every(([key, value]) =>
    hasSameStableValues(Object(shown)[key], Object(first)[key], value),
  );
}

function maskIds(value: unknown, key = ""): unknown {
  if (Array.isArray(value)) return value.map((item) => maskIds(item));
  if (isPlainObject(value)) {
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, maskIds(item, name)]));
  }
  if (ID_KEY_PATTERN.test(key)) return undefined;
  return typeof value === "string" ? value.replace(UUID_PATTERN, "") : value;
}
