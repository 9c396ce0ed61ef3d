// A process that executes the runs in the SQLite file `argv[2]`, and exits once all except "hang" have ended. In its
// first execution it starts one run for each further argument.
import { setTimeout as sleep } from "node:timers/promises";
import { agent, Runtime, sqliteStore } from "../../src/index.ts";

const [path, ...messages] = process.argv.slice(2);
const allRunsAccepted = Promise.withResolvers<void>();

const worker = agent({
  name: "worker",
  async run({ text }, ctx) {
    await allRunsAccepted.promise;
    if (text === "hang") await new Promise(() => {});
    // A healthy run takes longer than one step of a crashing run, so it cannot end while that run executes.
    if (text === "healthy") return ctx.step("work", () => sleep(300, "done"));
    for (let index = 0; ; index++) {
      let isNewStep = false;
      await ctx.step(String(index), () => {
        isNewStep = true;
      });
      if (isNewStep) process.kill(process.pid, "SIGKILL");
    }
  },
});

const runtime = await Runtime.open(worker, { store: sqliteStore(path) });
for (const [index, text] of messages.entries()) await runtime.thread().send(text, { idempotencyKey: String(index) });
allRunsAccepted.resolve();

const hangCount = messages.filter((text) => text === "hang").length;
const countOpenRuns = async () =>
  (await runtime.runs()).items.filter(({ status }) => status === "submitted" || status === "working").length;
while ((await countOpenRuns()) > hangCount) await sleep(20);
await runtime.close({ graceMs: 0 });
