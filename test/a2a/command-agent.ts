// The default agent of the A2A tests. A message is a command with numeric arguments; any other text is echoed.
import { setTimeout as sleep } from "node:timers/promises";
import { agent, END, GraphportError, graph, reducer, START } from "graphport";

const COMMANDS = {
  count: (ctx, turnCount) => ctx.say(String(turnCount + 1)),
  async stream(ctx, _turnCount, chunkCount, delayMs) {
    for (let index = 0; index < chunkCount; index++) {
      ctx.say(`${index} `);
      if (delayMs) await sleep(delayMs, undefined, { signal: ctx.signal });
    }
  },
  async hang(ctx) {
    ctx.say("started");
    await sleep(600_000, undefined, { signal: ctx.signal });
  },
  async approve(ctx, _turnCount, approvalCount = 1) {
    for (let number = 1; number <= approvalCount; number++) {
      const isApproved = await ctx.approve(`deploy-${number}`, { title: `Deploy ${number}?` });
      ctx.say(isApproved ? "approved " : "denied ");
    }
  },
  ask: async (ctx) => ctx.say(`city=${await ctx.ask("city", { prompt: "Which city?" })}`),
  direct: (ctx) => ctx.reply("Hello"),
  fail() {
    throw new Error("secret detail");
  },
  reject() {
    throw new GraphportError("rejected", "Unsupported request.");
  },
};

const commandGraph = graph({ turnCount: reducer(0, (total, increment) => total + increment) })
  .nodes({
    async runCommand({ turnCount }, ctx) {
      const [command, ...args] = ctx.input.text.split(" ", 3);
      if (Object.hasOwn(COMMANDS, command)) await COMMANDS[command](ctx, turnCount, ...args.map(Number));
      else ctx.say(ctx.input.text);
      return { turnCount: 1 };
    },
  })
  .edges({ [START]: "runCommand", runCommand: END });

export default agent({
  name: "commands",
  version: "1.0.0",
  description: "Runs the command in each message.",
  graph: commandGraph,
});
