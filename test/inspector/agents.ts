import { z } from "zod";
import { agent, END, GraphportError, graph, join, list, route, START, subgraph, value } from "../../src/index.ts";

const reviewGraph = graph({ notes: list<string>() })
  .nodes({ lint: () => ({ notes: ["linted"] }), proofread: () => ({ notes: ["proofread"] }) })
  .edges({ [START]: "lint", lint: "proofread", proofread: END });

/**
 * Runs one `search` task per word of the message, then a subgraph, then asks for approval to publish. Each search
 * waits for `searchGate`. The word "outage" makes its search fail.
 */
export function createResearchAgent(searchGate: Promise<unknown> = Promise.resolve()) {
  const agentGraph = graph({ topics: value<string[]>([]), notes: list<string>(), published: value(false) })
    .nodes({
      plan: (_, ctx) => ({ topics: ctx.input.text.split(" ") }),
      async search(_, ctx, topic: string) {
        ctx.tool("find", { title: `Search for ${topic}`, kind: "search", input: { topic } });
        await searchGate;
        if (topic === "outage") throw new GraphportError("unavailable", "The index is down.");
        ctx.usage({ inputTokens: 1200, outputTokens: 30, cost: { amount: 0.01, currency: "USD" } });
        return { notes: [await ctx.step("found", () => `about ${topic}`)] };
      },
      review: subgraph(reviewGraph),
      publish: join(async (state, ctx) => {
        ctx.say(`## Findings\n\n${state.topics.map((topic) => `- **${topic}**`).join("\n")}\n`);
        const diff = { type: "diff", path: "/notes.md", oldText: "title\nold\n", newText: "title\nnew\n" } as const;
        const request = { title: "Publish?", kind: "edit", content: [diff], remember: "publish" } as const;
        const published = await ctx.approve("publish", request);
        ctx.say(published ? "\nPublished." : "\nNot published.");
        return { published };
      }),
    })
    .edges({
      [START]: "plan",
      plan: route(["search"], (state, send) => state.topics.map((topic) => send("search", topic))),
      search: "review",
      review: "publish",
      publish: END,
    });
  return agent({ name: "researcher", version: "1.0.0", description: "Looks things up.", graph: agentGraph });
}

const TripSchema = z.object({
  city: z.string().refine((city) => city !== "Atlantis", "no such city"),
  nights: z.int().min(1).describe("How long to stay"),
  travel: z.enum(["train", "plane"]),
  extras: z.array(z.enum(["breakfast", "parking"])),
  insured: z.boolean(),
  remark: z.string().optional(),
});

export const bookingAgent = agent({
  name: "booker",
  run: async (_, ctx) => `Booked ${JSON.stringify(await ctx.ask("trip", { prompt: "Where to?", schema: TripSchema }))}`,
});

/** The reply of `bookingAgent` to `submitTripForm(page, "Oslo")`. */
export const BOOKING_REPLY = 'Booked {"city":"Oslo","nights":3,"travel":"train","extras":["parking"],"insured":false}';

export const HTML_PAYLOAD = '<img src="x" onerror="document.title=1"><script>document.title=1</script>';

/** Emits its message in every kind of output. Its name, description and node name are `HTML_PAYLOAD`. */
export const echoAgent = agent({
  name: HTML_PAYLOAD,
  description: HTML_PAYLOAD,
  graph: graph({ text: value("") })
    .nodes({
      [HTML_PAYLOAD](_, ctx) {
        const { text } = ctx.input;
        ctx.think(text);
        ctx.plan([{ text }]);
        ctx.tool("echo", {
          title: text,
          content: [{ type: "diff", path: text, newText: text }],
          input: { [text]: text },
        });
        ctx.say(`${text}\n\n[run](javascript:alert(1)) ![pixel](https://example.invalid/p.png) R&amp;D \`${text}\``);
        ctx.artifact({ parts: [{ type: "file", name: "file", url: "javascript:alert(1)" }] });
        return { text };
      },
    })
    .edges({ [START]: HTML_PAYLOAD, [HTML_PAYLOAD]: END }),
});

/** Loops for `stepCount` super-steps, each of which adds four events to the run. */
export function createCounterAgent(stepCount: number) {
  const agentGraph = graph({ count: value(0) })
    .nodes({
      tick({ count }, ctx) {
        ctx.say(`Line ${count}\n\n`);
        ctx.tool("tick", { title: `Tick ${count}`, status: "completed" });
        return { count: count + 1 };
      },
    })
    .edges({ [START]: "tick", tick: ({ count }) => (count < stepCount ? "tick" : END) });
  return agent({ name: "counter", graph: agentGraph });
}
