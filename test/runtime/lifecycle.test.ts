import { expect, test } from "vitest";
import { RUN_STATUSES } from "../../src/core/run-status.ts";
import { toRunStatus } from "../../src/events/events.ts";
import { buildTransitionEvent } from "../../src/runtime/scheduling/lifecycle.ts";

const ENVIRONMENT = { now: 100, ownerId: "me", hasDispatcher: false, maxCrashes: 5 };

function applyTrigger(trigger, run, environment = {}) {
  const defaults = { acceptedEvent: {}, lastLifecycleEvent: { at: 50 }, openQuestions: new Map(), crashCount: 0 };
  return buildTransitionEvent({ ...defaults, ...run }, trigger, { ...ENVIRONMENT, ...environment });
}

test.each([
  ["start", { submitted: "working" }],
  ["wait", { working: "suspended", paused: "suspended", suspended: "suspended" }],
  ["resume", { paused: "submitted", suspended: "submitted" }],
  ["release", { submitted: "submitted", working: "submitted" }],
  ["recover", { submitted: "submitted", working: "submitted", paused: "submitted" }],
  ["end", { submitted: "cancelled", working: "cancelled", paused: "cancelled", suspended: "cancelled" }],
])("the trigger %s has exactly the transitions %o", (type, transitions) => {
  for (const status of RUN_STATUSES) {
    const getNextStatus = () => toRunStatus(applyTrigger({ type, status: "cancelled" }, { status }));
    if (transitions[status]) expect(getNextStatus()).toBe(transitions[status]);
    else expect(getNextStatus).toThrow(`"${type}" is not legal for a run that is ${status}`);
  }
});

test("with a dispatcher, a resumed run has no owner unless it is interactive", () => {
  const resume = (acceptedEvent) =>
    applyTrigger({ type: "resume" }, { status: "paused", acceptedEvent }, { hasDispatcher: true });
  expect([resume({}).owner, resume({ interactive: true }).owner]).toEqual([undefined, "me"]);
});

test("a waiting run is paused if it has a question for its caller, whatever else it waits for", () => {
  const run = { status: "working", openQuestions: new Map([["1.0:go", {}]]), hasOpenOperation: true };
  expect(applyTrigger({ type: "wait" }, run).type).toBe("paused");
});

test("a timestamp does not decrease when the clock does", () => {
  expect(applyTrigger({ type: "start" }, { status: "submitted" }, { now: 10 }).at).toBe(50);
});
