import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import * as library from "../../src/index.ts";
import { createTempDirectory, openRuntime } from "../support/runtime.ts";
import { createScenarioAgent, writePausedRuns } from "./fixture-paused-runs.ts";

function copyFixture() {
  const path = join(createTempDirectory(), "state.db");
  copyFileSync(join(import.meta.dirname, "fixture-paused-runs.db"), path);
  return path;
}

/** Approves each open question of the run in `threadId` from a new runtime. Returns the view and the effects that ran. */
async function resumeRun(path: string, threadId: string) {
  const effects: string[] = [];
  const scenarioAgent = createScenarioAgent(library, (name) => {
    effects.push(name);
    return name;
  });
  for (;;) {
    await using runtime = await openRuntime(scenarioAgent, { store: library.sqliteStore(path) });
    const [run] = await Array.fromAsync(runtime.thread({ id: threadId }).history());
    const view = run.view();
    if (view.status !== "paused") return { ...view, effects };
    expect(view.questions[0].hint).toBeUndefined();
    await run.answer(view.questions[0].id, true);
    await run.settled();
  }
}

const COMPLETED_CALL = { status: "completed" };

/** What the last release of format 2 gives for the same answers. */
const EXPECTED_RESULTS = {
  questionInStep: { text: "before true", tools: [{ ...COMPLETED_CALL, output: true }] },
  nestedSteps: { text: "inner outer true" },
  // Format 2 did not store a step's error, so the step runs again.
  caughtFailure: { text: "caught true", effects: ["ship"] },
  parallelQuestions: { text: "true,quote,true" },
  retry: { text: "quote trying true" },
  allowedApproval: { text: "quote true", tools: [COMPLETED_CALL, COMPLETED_CALL] },
};

const DEFAULT_RESULT = { status: "completed", effects: [], tools: [COMPLETED_CALL] };

test.each(Object.entries(EXPECTED_RESULTS))("a run that paused under format 2 resumes: %s", async (name, expected) => {
  expect(await resumeRun(copyFixture(), name)).toMatchObject({ ...DEFAULT_RESULT, ...expected });
});

test("invalid output that format 2 stored is read as valid output", async () => {
  const { usage, plan } = await resumeRun(copyFixture(), "invalidOutput");
  expect(usage).toMatchObject([
    { inputTokens: 0, outputTokens: 0 },
    { inputTokens: 1, outputTokens: 2 },
  ]);
  expect(plan).toEqual([]);
});

test("the same runs resume in the current format, and repeat no effect", async () => {
  const path = join(createTempDirectory(), "state.db");
  await writePausedRuns(library, path);
  for (const [name, expected] of Object.entries(EXPECTED_RESULTS)) {
    expect(await resumeRun(path, name), name).toMatchObject({ ...DEFAULT_RESULT, ...expected, effects: [] });
  }
});
