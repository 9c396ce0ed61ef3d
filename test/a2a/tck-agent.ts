// The agent under test for the official A2A conformance suite (a2aproject/a2a-tck). The suite selects a scenario by
// the prefix of each message's id.
import { setTimeout as sleep } from "node:timers/promises";
import { agent, type Context, GraphportError, type Part } from "graphport";

const FILE_PART = { type: "file", name: "output.txt", mediaType: "text/plain" } as const;

const createArtifactScenario = (part: Part) => (ctx: Context) => ctx.artifact({ parts: [part] });
const createTextScenario = (text: string) => createArtifactScenario({ type: "text", text });

/** Keyed by message id prefix. The first match runs, so a longer prefix must precede a shorter one. */
const SCENARIOS: Record<string, (ctx: Context) => void | Promise<void>> = {
  "tck-complete-task": (ctx) => {
    ctx.say("Done");
    ctx.reply("Hello from TCK");
  },
  "tck-message-response": (ctx) => ctx.reply("Direct message response"),
  "tck-reject-task": () => {
    throw new GraphportError("rejected", "rejected");
  },
  "tck-artifact-text": createTextScenario("Generated text content"),
  "tck-artifact-file-url": createArtifactScenario({ ...FILE_PART, url: "https://example.com/output.txt" }),
  "tck-artifact-file": createArtifactScenario({ ...FILE_PART, text: "Generated file content" }),
  "tck-artifact-data": createArtifactScenario({ type: "data", data: { key: "value", count: 42 } }),
  "tck-stream-001": createTextScenario("Stream hello from TCK"),
  "tck-stream-002": () => {},
  "tck-stream-003": createTextScenario("Stream task lifecycle"),
  "tck-stream-ordering-001": createTextScenario("Ordered output"),
  "tck-stream-artifact-text": createTextScenario("Streamed text content"),
  "tck-stream-artifact-file": createArtifactScenario({ ...FILE_PART, text: "Streamed file content" }),
  "tck-stream-artifact-chunked": (ctx) => {
    ctx.say("chunk-1 ");
    ctx.say("chunk-2");
  },
  "test-resubscribe-message-id": (ctx) => sleep(4000, undefined, { signal: ctx.signal }),
};

/** Also matches the unprefixed ids of the 0.3 suite, which needs open tasks to send follow-ups to and to cancel. */
const PAUSING_ID_PATTERN = /^(tck-input-required|(?!tck-|test-resubscribe-message-id))/;

export default agent({
  name: "tck",
  version: "1.0.0",
  description: "Runs the scenarios of the A2A TCK.",
  // The suite expects an error for a media type that it invents.
  accepts: ["text/plain", "application/json"],
  async run(input, ctx) {
    let { id } = input;
    for (let round = 1; PAUSING_ID_PATTERN.test(id); round++) {
      await ctx.ask(`more-${round}`, { prompt: "What next?" });
      id = ctx.answerTo(`more-${round}`)?.id ?? "tck-complete-task";
    }
    const scenario =
      Object.entries(SCENARIOS).find(([prefix]) => id.startsWith(prefix))?.[1] ?? createTextScenario("Done");
    await scenario(ctx);
  },
});
