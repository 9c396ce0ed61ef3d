import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { answerAndSettle, startPausedRun } from "./helpers.ts";

const runDelayedStep = (ctx, key, delayMs) => ctx.step(key, () => sleep(delayMs, key));

/** Each race is won by "fast", which is not the first operation that the node requests. */
const RACES = {
  "Promise.race": (ctx) => Promise.race([runDelayedStep(ctx, "slow", 100), runDelayedStep(ctx, "fast", 0)]),
  "Promise.any, with a failed step": (ctx) =>
    Promise.any([
      runDelayedStep(ctx, "slow", 100),
      ctx.step("failing", () => Promise.reject(new Error("down"))),
      runDelayedStep(ctx, "fast", 5),
    ]),
  "a winner that fails": (ctx) =>
    Promise.race([runDelayedStep(ctx, "slow", 100), ctx.step("fast", () => Promise.reject(new Error("fast")))]).catch(
      ({ message }) => message,
    ),
  "a timer before the winning step": (ctx) =>
    Promise.race([runDelayedStep(ctx, "slow", 200), sleep(30).then(() => runDelayedStep(ctx, "fast", 0))]),
  "a winner with two steps and long promise chains": (ctx) =>
    Promise.race([
      runDelayedStep(ctx, "slow", 300),
      runDelayedStep(ctx, "first", 0).then(async () => {
        const winner = await runDelayedStep(ctx, "fast", 0);
        for (let count = 0; count < 100; count++) await Promise.resolve();
        return winner;
      }),
    ]),
  "a winner whose result is stored as a payload": (ctx) =>
    Promise.race([
      runDelayedStep(ctx, "slow", 100),
      ctx.step("fast", () => "fast".padEnd(10_000)).then((text) => text.trim()),
    ]),
};

test.each(Object.entries(RACES))("replay has the same winner: %s", async (_name, runRace) => {
  // The question does not name the winner, so only the order of completions can preserve it.
  const { restart } = await startPausedRun(async (_input, ctx) => {
    const winner = await runRace(ctx);
    await ctx.approve("publish", { title: "Publish?" });
    return winner;
  });
  expect(await answerAndSettle(await restart(), true)).toMatchObject({ status: "completed", text: "fast" });
});

test("a race inside an unfinished step has the same winner on replay", async () => {
  const { restart } = await startPausedRun((_input, ctx) =>
    ctx.step("outer", async () => {
      const winner = await RACES["a timer before the winning step"](ctx);
      await ctx.approve("publish", { title: "Publish?" });
      return winner;
    }),
  );
  expect((await answerAndSettle(await restart(), true)).text).toBe("fast");
});

test("a race of two answers has the same winner on replay", async () => {
  const { run, questions, restart } = await startPausedRun(async (_input, ctx) => {
    const answers = ["ann", "bob"].map((key) => ctx.ask(key, { prompt: key }));
    const winner = await Promise.race(answers);
    await Promise.all(answers);
    await ctx.approve("publish", { title: "Publish?" });
    return winner;
  });
  await run.answer(questions[1].id, "from bob");
  await run.answer(questions[0].id, "from ann");
  await vi.waitFor(() => expect(run.view()).toMatchObject({ status: "paused", questions: [{ key: "publish" }] }));
  expect((await answerAndSettle(await restart(), true)).text).toBe("from bob");
});

test("a step that won against a question still wins after the question is answered", async () => {
  const { restart } = await startPausedRun(async (_input, ctx) => {
    const answer = ctx.ask("override", { prompt: "Override?" });
    const winner = await Promise.race([answer, runDelayedStep(ctx, "default", 0)]);
    return `${winner}, then ${await answer}`;
  });
  expect((await answerAndSettle(await restart(), "late")).text).toBe("default, then late");
});

test("a run resumes after a deploy that removes a recorded step", async () => {
  const createPublisher = (keys) => async (_input, ctx) => {
    for (const key of keys) await runDelayedStep(ctx, key, 0);
    return String(await ctx.approve("publish", { title: "Publish?" }));
  };
  const { restart } = await startPausedRun(createPublisher(["removed", "kept"]));
  expect((await answerAndSettle(await restart(createPublisher(["kept"])), true)).text).toBe("true");
});
