import { expect, test } from "vitest";
import { openRuntime } from "../support/runtime.ts";

test("a detached task spans commits, has its output retracted on restart, and writes no state", async () => {
  const program = {
    createInitialState: () => ({ writes: [] }),
    merge: (state, writes) => ({ writes: [...state.writes, ...writes] }),
    async run({ scope, beginDetachedTask, state }) {
      const firstAttempt = beginDetachedTask("0", "emit");
      firstAttempt.ctx.say("retracted");
      scope.beginTask(0, "step").finish([{ from: "step" }]);
      await scope.commit({ next: [{ node: "step" }] }, state);
      firstAttempt.abort(undefined);
      const secondAttempt = beginDetachedTask("0", "emit");
      secondAttempt.ctx.say("kept");
      secondAttempt.finish([{ from: "detached task" }]);
      await scope.commit({ next: [] }, state);
    },
  };
  const runtime = await openRuntime({ name: "detached-tasks", program });
  const run = await runtime.thread().send("Go");
  expect(await run.settled()).toMatchObject({ status: "completed", text: "kept" });
  expect(await run.state()).toEqual({ writes: [{ from: "step" }] });
});
