// For a message that is a time in milliseconds, sleeps until then, and replies with how many milliseconds late it resumed.
import { agent } from "graphport";

export default agent({
  name: "waits",
  async run({ text }, ctx) {
    const dueAt = Number(text);
    await ctx.sleep("timer", new Date(dueAt));
    return String(Date.now() - dueAt);
  },
});
