// A support desk whose refunds take days. It needs no API key. docs/waits.md shows how to serve it.
import { agent, type Context, END, graph, route, START, value } from "graphport";

const APPROVAL_THRESHOLD = 50;
const FOLLOW_UP = "[follow-up]";

/** Stands in for a payment provider, which confirms a refund later by webhook: POST /events/refund-{order}. */
async function requestRefund(order: string, idempotencyKey: string): Promise<string> {
  return `re_${order}_${idempotencyKey.slice(0, 8)}`;
}

export const billing = agent({
  name: "billing",
  description: "Refunds an order.",
  async run({ text }, ctx) {
    const order = /order #?(\w+)/i.exec(text)?.[1] ?? (await ctx.ask<string>("order", { prompt: "Which order?" }));
    // A real desk would look the amount up in its order database.
    const amount = Number(/\$(\d+(?:\.\d+)?)/.exec(text)?.[1] ?? 20);
    if (amount > APPROVAL_THRESHOLD) {
      const title = `Refund $${amount} for order ${order}?`;
      const isApproved = await ctx.approve("refund", { title, role: "manager", timeout: "2d" });
      if (!isApproved) return ctx.answerTo("refund") ? "A manager declined the refund." : "The request expired.";
    }
    const refundId = await ctx.step("request", (idempotencyKey) => requestRefund(order, idempotencyKey));
    ctx.progress("Waiting for the payment provider.");
    const payment = await ctx.waitForEvent("payment", { name: `refund-${order}`, timeout: "7d" });
    if (payment === undefined) return `The refund ${refundId} is not confirmed yet. We are looking into it.`;
    return `We refunded $${amount} for order ${order}.`;
  },
});

async function greetCustomer(ctx: Context): Promise<void> {
  const ticketCount = (await ctx.memory.get<number>("ticketCount")) ?? 0;
  await ctx.memory.set("ticketCount", ticketCount + 1);
  ctx.say(ticketCount > 0 ? "Welcome back. " : "Hello. ");
}

const flow = graph({ topic: value<"refund" | "other" | "followUp">("other") })
  .nodes({
    // Keywords keep the example offline. With a model, this would be a call to generateObject.
    async triage(_state, ctx) {
      if (ctx.input.text === FOLLOW_UP) return { topic: "followUp" as const };
      await greetCustomer(ctx);
      return { topic: /refund|money back/i.test(ctx.input.text) ? ("refund" as const) : ("other" as const) };
    },
    async refund(_state, ctx) {
      const reply = await ctx.callAgent("billing", billing, ctx.input.text);
      ctx.say(reply.text);
      await ctx.scheduleMessage("follow-up", { after: "3d", message: FOLLOW_UP });
    },
    other: (_state, ctx) => ctx.say('I can help with refunds. Try: "Refund $120 for order 1042".'),
    followUp: (_state, ctx) => ctx.say("Is everything resolved with your refund request?"),
  })
  .edges({
    [START]: "triage",
    triage: route(["refund", "other", "followUp"], (state) => state.topic),
    refund: END,
    other: END,
    followUp: END,
  });

export default agent({ name: "support-desk", description: "Handles refund requests.", graph: flow, agents: [billing] });
