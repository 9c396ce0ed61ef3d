import { agent, END, graph, reducer, START } from "graphport";
import { runScript } from "../script.ts";

const scriptGraph = graph({ turns: reducer(0, (sum, increment) => sum + increment) })
  .nodes({
    async act(_state, ctx) {
      await runScript(ctx.input.text, ctx.say, ctx);
      return { turns: 1 };
    },
  })
  .edges({ [START]: "act", act: () => END });

export default agent({ name: "scripted", graph: scriptGraph });
