// biome-ignore-all lint/correctness/noUnusedFunctionParameters: written as a user would
import { agent, END, graph, list, reducer, START, value } from "graphport";

declare function searchTopic(topic: string): Promise<string>;
declare function writeDraft(notes: readonly string[]): Promise<string>;
declare function postText(text: string, key: string): Promise<void>;

const flow = graph({
  topics: value<string[]>([]),
  notes: list<string>(),
  cost: reducer(0, (sum, amount) => sum + amount),
})
  .nodes({
    plan: (state, ctx) => ({ topics: ctx.input.text.split(",") }),
    search: async (state, ctx, topic: string) => ({ notes: [await searchTopic(topic)], cost: 1 }),
    publish: async (state, ctx) => {
      const text = await ctx.step("draft", () => writeDraft(state.notes));
      ctx.say(text);
      if (await ctx.approve("publish", { title: "Publish?" })) await ctx.step("post", (key) => postText(text, key));
    },
  })
  .edges({
    [START]: "plan",
    plan: (state, send) => state.topics.map((topic) => send("search", topic)),
    search: "publish",
    publish: END,
  });

export default agent({ name: "researcher", version: "1.0.0", description: "...", graph: flow });
