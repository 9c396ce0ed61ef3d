// Delegates each request to a remote agent over A2A. Its questions, progress and cancellation are forwarded.
// Serve any agent, then: DELEGATE_URL=http://127.0.0.1:4747/ graphport chat examples/delegate.ts
import { agent, remoteAgent } from "graphport";

const remote = remoteAgent(process.env.DELEGATE_URL ?? "http://127.0.0.1:4747/");

export default agent({
  name: "delegate",
  description: "Delegates each request to a remote agent.",
  agents: [remote],
  run: async (input, ctx) => (await ctx.callAgent("remote", remote, input)).text,
});
