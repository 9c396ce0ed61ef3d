import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { createSingleNodeAgent, sendAndSettle } from "./helpers.ts";

const RETRY_ONCE = { retry: { attempts: 2, delayMs: 1 } };

const requestApproval = (ctx, key = "ok", options = {}) => ctx.approve(key, { title: key, ...options });

/** Runs `testAgent` until it pauses, restarts, approves all questions concurrently, and returns the view. */
async function runAcrossRestart(testAgent, { onPaused = async () => {}, limits = {} } = {}) {
  const store = memoryStore();
  const firstRuntime = await openRuntime(testAgent, { store, limits });
  const startedRun = await firstRuntime.thread().send("go", { settings: { allowed: ["always"] } });
  const { questions } = await startedRun.settled();
  await onPaused();
  await firstRuntime.close();
  const resumedRun = await (await openRuntime(testAgent, { store, limits })).run(startedRun.id);
  await Promise.all(questions.map(({ id }) => resumedRun.answer(id, true)));
  return resumedRun.settled();
}

const replayScenarios = {
  async "an approval that was always allowed"(ctx) {
    await requestApproval(ctx, "first", { remember: "always" });
    ctx.say("one ");
    await requestApproval(ctx);
    ctx.say("two ");
  },
  async "a step whose error was caught"(ctx) {
    await ctx.step("failing", () => Promise.reject(new Error("step failed"))).catch(() => {});
    ctx.say("one ");
    await requestApproval(ctx);
    ctx.say("two ");
  },
  async "a question inside a step"(ctx) {
    await ctx.step("outer", () => {
      ctx.say("one ");
      return requestApproval(ctx);
    });
    ctx.say("two ");
  },
  async "two questions that are answered concurrently"(ctx) {
    await Promise.all(["one ", "two "].map((word) => requestApproval(ctx, word).then(() => ctx.say(word))));
  },
  async "a step that is committed together with a question"(ctx) {
    await Promise.all([
      ctx.step("fast", () => {}).then(() => ctx.say("one ")),
      sleep(0).then(() => requestApproval(ctx)),
    ]);
    ctx.say("two ");
  },
};

test.each(Object.entries(replayScenarios))(
  "text is emitted once across a restart, with %s",
  async (_name, scenario) => {
    const view = await runAcrossRestart(createSingleNodeAgent({}, (_state, ctx) => scenario(ctx)));
    expect(view.text).toBe("one two ");
  },
);

test("a retry keeps a recorded step's output and replaces a failed parallel step's output", async () => {
  let attemptCount = 0;
  const node = async (_state, ctx) => {
    const fastStep = ctx.step("fast", () => ctx.artifact({ parts: [{ type: "text", text: "kept" }] }));
    await ctx.step("stream", async () => {
      attemptCount++;
      ctx.say(`attempt ${attemptCount}`);
      await fastStep;
      if (attemptCount === 1) throw new Error("connection reset");
    });
  };
  const runtime = await openRuntime(createSingleNodeAgent({}, node, RETRY_ONCE));
  const view = await sendAndSettle(runtime.thread(), "go");
  expect(view).toMatchObject({ text: "attempt 2", artifacts: [{ parts: [{ text: "kept" }] }] });
});

test("a retry emits a tool call that the failed attempt never reached, before all recorded steps replay", async () => {
  let attemptCount = 0;
  const node = async (_state, ctx) => {
    const steps = [ctx.step("first", () => 1), ctx.step("second", () => 2)];
    attemptCount++;
    if (attemptCount === 1) {
      await Promise.all(steps);
      throw new Error("transient error");
    }
    await steps[0];
    await ctx.approve("go", { title: "Go?" });
  };
  const runtime = await openRuntime(createSingleNodeAgent({}, node, RETRY_ONCE));
  const { tools } = await sendAndSettle(runtime.thread(), "");
  expect(tools).toMatchObject([{ title: "Go?", status: "pending" }]);
});

test("a step that completes after its attempt failed is not repeated by the next attempt", async () => {
  const slowEffect = vi.fn(() => sleep(5));
  const flakyEffect = vi.fn().mockRejectedValueOnce(new Error("transient error")).mockReturnValue(1);
  const node = async (_state, ctx) => {
    await Promise.all([ctx.step("slow", slowEffect), ctx.step("flaky", flakyEffect)]);
  };
  const runtime = await openRuntime(createSingleNodeAgent({}, node, { retry: { attempts: 2, delayMs: 400 } }));
  expect((await sendAndSettle(runtime.thread(), "go")).status).toBe("completed");
  expect(slowEffect).toHaveBeenCalledTimes(1);
});

test("a timed-out attempt's late step result does not replace the result that an approval was based on", async () => {
  const lateDraft = createGate<string>();
  const drafts = [lateDraft, "second"];
  const node = async (_state, ctx) => {
    const draft = await ctx.step("draft", () => drafts.shift());
    if (await requestApproval(ctx, draft)) ctx.say(draft);
  };
  const onPaused = async () => {
    lateDraft.release("first");
    await sleep(20);
  };
  const view = await runAcrossRestart(createSingleNodeAgent({}, node, { ...RETRY_ONCE, timeoutMs: 300 }), { onPaused });
  expect(view.text).toBe("second");
});

test("a run with an open question pauses only after its concurrent step is recorded", async () => {
  const stepFinished = createGate();
  const runtime = await openRuntime(async (_input, ctx) => {
    await Promise.all([ctx.step("command", () => stepFinished), requestApproval(ctx)]);
  });
  const run = await runtime.thread().send("go");
  await vi.waitFor(() => expect(run.view().questions).toHaveLength(1));
  await sleep(30);
  expect(run.status).toBe("working");
  stepFinished.release();
  expect((await run.settled()).status).toBe("paused");
});

test("step results do not count toward maxOutputBytes after a restart", async () => {
  const node = async (_state, ctx) => {
    await ctx.step("download", () => "x".repeat(2000));
    ctx.say(String(await requestApproval(ctx)));
  };
  const view = await runAcrossRestart(createSingleNodeAgent({}, node), { limits: { maxOutputBytes: 1000 } });
  expect(view.text).toBe("true");
});

test.each([
  ["No problem, let me check. ", "No", true],
  ["Checking order 1042", "42", true],
  ["The answer is 42", "42", false],
  ["Yes", "Yes\n", false],
])("after emitting %j, the returned reply %j is appended: %s", async (emittedText, reply, isAppended) => {
  const runtime = await openRuntime((_input, ctx) => {
    ctx.say(emittedText);
    return reply;
  });
  const view = await sendAndSettle(runtime.thread(), "go");
  expect(view.text.trim()).toBe(isAppended ? emittedText + reply : emittedText);
});
