// A coding agent on a local model. Try it with: graphport chat examples/coding-agent.ts
import { agent } from "graphport";
import { openAiCompatible, toolLoop } from "graphport/model";
import { workspaceTools } from "graphport/tools";

const { MODEL = "qwen3", OPENAI_BASE_URL = "http://localhost:11434/v1" } = process.env;

export default agent({
  name: "pair",
  description: "Fixes bugs in the open project.",
  graph: toolLoop({
    model: openAiCompatible({ model: MODEL, baseUrl: OPENAI_BASE_URL }),
    instructions: "You fix bugs. Read the code first, make the smallest edit that works, then run the tests.",
    tools: workspaceTools,
  }),
});
