// For a message that is a time in milliseconds, opens one wait of each kind that is due then.
import { agent } from "graphport";

const child = agent({
  name: "child",
  run: ({ text }, ctx) => ctx.sleep("timer", new Date(Number(text))).then(() => "child"),
});

export default agent({
  name: "waits",
  agents: [child],
  schedules: [{ cron: "* * * * * *", message: "cron" }],
  async run({ text }, ctx) {
    if (text === "cron" || text === "reminder") return text;
    const dueTime = new Date(Number(text));
    await ctx.scheduleMessage("reminder", { after: dueTime, message: "reminder" });
    const [payload, isApproved, reply] = await Promise.all([
      ctx.waitForEvent("event", { name: text }),
      ctx.approve("deadline", { title: "Go?", role: "manager", timeout: Math.max(dueTime - Date.now(), 0) }),
      ctx.callAgent("call", child, text),
      ctx.sleep("timer", dueTime),
    ]);
    return `${payload} ${isApproved} ${reply.text}`;
  },
});
