// The scripted agent with additional commands:
//   fan COUNT     runs COUNT parallel tasks, and replies with their number
//   ask SCRIPT    asks one question, then runs SCRIPT
//   quiz COUNT    asks COUNT consecutive questions, and replies "done"
//   hang SCRIPT   blocks if the variable HANG is set, so that the process can be killed mid-run; else runs SCRIPT
import { setTimeout as sleep } from "node:timers/promises";
import { agent, END, graph, list, START, value } from "graphport";
import { runScript } from "../script.ts";

const HANG_DURATION_MS = 3_600_000;

const scenarioGraph = graph({ taskCount: value(0), items: list<number>() })
  .nodes({
    async act(_state, ctx) {
      const [command, argument = ""] = ctx.input.text.split(/ (.*)/s);
      if (command === "fan") return { taskCount: Number(argument) };
      if (command === "ask") await ctx.ask("continue", { prompt: "Continue?" });
      if (command === "quiz") {
        for (let index = 0; index < Number(argument); index++) await ctx.ask(`q${index}`, { prompt: "Continue?" });
        return ctx.say("done");
      }
      if (command === "hang" && process.env.HANG) await sleep(HANG_DURATION_MS);
      await runScript(command === "ask" || command === "hang" ? argument : ctx.input.text, ctx.say, ctx);
      return { taskCount: 0 };
    },
    work: async (_state, _ctx, item: number) => ({ items: [item] }),
    count: (state, ctx) => ctx.say(String(state.items.length)),
  })
  .edges({
    [START]: "act",
    act: ({ taskCount }, send) => Array.from({ length: taskCount }, (_, item) => send("work", item)),
    work: "count",
    count: END,
  });

export default agent({ name: "scenarios", graph: scenarioGraph });
