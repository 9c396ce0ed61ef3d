// A tool loop with an in-process mock model. The prompt is the number of tool calls, and the reply repeats that number.
import { Readable } from "node:stream";
import { agent } from "graphport";
import { toolLoop } from "graphport/model";
import { tool } from "graphport/tools";
import { z } from "zod";

interface CallOptions {
  readonly prompt: readonly { readonly role: string; readonly content: readonly { readonly text?: string }[] }[];
}

async function doStream({ prompt }: CallOptions): Promise<{ stream: Readable }> {
  const callCount = prompt.filter(({ role }) => role === "tool").length;
  const requestedCallCount = Number(prompt.find(({ role }) => role === "user")?.content[0]?.text);
  const isComplete = callCount >= requestedCallCount;
  const contentPart = isComplete
    ? { type: "text-delta", id: "0", delta: String(callCount) }
    : { type: "tool-call", toolCallId: `call${callCount}`, toolName: "double", input: `{"n":${callCount}}` };
  const finishPart = {
    type: "finish",
    finishReason: { unified: isComplete ? "stop" : "tool-calls" },
    usage: { inputTokens: {}, outputTokens: {} },
  };
  return { stream: Readable.from([contentPart, finishPart]) };
}

const double = tool({ description: "Doubles.", input: z.object({ n: z.number() }), run: ({ n }) => 2 * n });
const model = { specificationVersion: "v4", modelId: "counter", doStream } as const;

export default agent({ name: "tool-loop", graph: toolLoop({ model, tools: { double }, maxRounds: 1000 }) });
