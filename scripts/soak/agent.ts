import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { agent, type Context, END, graph, join, reducer, START, value } from "graphport";

const MIN_BACKOFF_MS = 500;

/** Emits `name`, then appends a line to effects.log, from which the soak test counts executions. */
async function recordEffect(ctx: Context, name: string): Promise<void> {
  ctx.say(`${name} `);
  await ctx.step("effect", async (idempotencyKey) => {
    await sleep(Math.random() * 20);
    appendFileSync("effects.log", `${ctx.runId}/${name} ${idempotencyKey}\n`);
  });
  await sleep(Math.random() * 10);
}

const child = agent({
  name: "child",
  async run({ text }, ctx) {
    await ctx.sleep("timer", 20);
    await recordEffect(ctx, "child");
    ctx.say(text);
  },
});

/** Uses each durable operation once, and throws if one has a wrong result. The client answers the approval. */
async function runWaits(ctx: Context): Promise<void> {
  const visitCount = await ctx.memory.get<number>(ctx.runId);
  await ctx.memory.set(ctx.runId, (visitCount ?? 0) + 1);
  await ctx.scheduleMessage("reminder", { after: 50, message: "reminder" });
  const [payload, isApproved, isExpiredApproved, reply] = await Promise.all([
    ctx.waitForEvent("event", { name: ctx.runId }),
    ctx.approve("role", { title: "Approve", role: "manager" }),
    ctx.approve("deadline", { title: "Ignore", role: "manager", timeout: 100 }),
    ctx.callAgent("call", child, "reply"),
    ctx.sleep("timer", Math.random() * 200),
  ]);
  assert.deepEqual(
    [payload, isApproved, isExpiredApproved, reply.text.trim(), await ctx.memory.get(ctx.runId)],
    [ctx.runId, true, false, "child reply", 1],
  );
}

/** Fails until a backoff has passed that is long enough to be a durable timer. */
async function failOnce(ctx: Context): Promise<void> {
  const startTime = await ctx.step("time", () => Date.now());
  if (Date.now() < startTime + MIN_BACKOFF_MS) throw new Error("The first attempt fails.");
}

const flow = graph({ command: value(""), turns: reducer(0, (total, increment) => total + increment) })
  .nodes(
    {
      background: (_state, ctx) => recordEffect(ctx, `${ctx.input.text}:${ctx.threadId}`),
      waits: (_state, ctx) => runWaits(ctx),
      flaky: (_state, ctx) => failOnce(ctx),
      begin: (_state, ctx) => recordEffect(ctx, "begin"),
      branch: (_state, ctx, name: string) => recordEffect(ctx, name),
      end: join(async (state, ctx) => {
        if (ctx.input.text === "ask") await ctx.approve("go", { title: "Continue?" });
        await recordEffect(ctx, `turn${state.turns + 1}`);
        return { turns: 1 };
      }),
    },
    { flaky: { retry: { attempts: 2, delayMs: 2 * MIN_BACKOFF_MS + 100 } } },
  )
  .edges({
    [START]({ command }) {
      if (command === "reminder" || command === "cron") return "background";
      return command === "wait" ? "waits" : "begin";
    },
    background: END,
    waits: "flaky",
    flaky: "begin",
    begin: (_state, send) => ["a", "b", "c"].map((name) => send("branch", name)),
    branch: "end",
    end: END,
  });

export default agent({
  name: "soak",
  graph: flow,
  input: ({ text }) => ({ command: text }),
  agents: [child],
  schedules: [{ cron: "* * * * * *", message: "cron" }],
});
