// For the message "<step count> <step duration in ms>", executes those steps and appends each effect to effects.log.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

export default async function runSteps({ text }, ctx) {
  const [stepCount, durationMs] = text.split(" ").map(Number);
  for (let step = 0; step < stepCount; step++) {
    await ctx.step(`step-${step}`, async (key) => {
      appendFileSync("effects.log", `${JSON.stringify({ runId: ctx.runId, step, key, pid: process.pid })}\n`);
      await sleep(durationMs, undefined, { signal: ctx.signal });
    });
    ctx.say(`${step} `);
  }
}
