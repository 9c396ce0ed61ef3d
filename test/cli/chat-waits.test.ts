import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { agent, sqliteStore } from "../../src/index.ts";
import { runCli, spawnCli } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { openRuntime } from "../support/runtime.ts";
import { startInTerminal } from "./fixtures.ts";

const CTRL_C = "\x03";
const CTRL_D = "\x04";

const AGENT_SOURCE = `
import { agent } from "graphport";

const billing = agent({
  name: "billing",
  async run({ text }, ctx) {
    ctx.progress("Checking the invoice");
    if (text === "days") await ctx.sleep("delay", "3d");
    return "refunded=" + (await ctx.approve("refund", { title: "Refund?", role: text || undefined }));
  },
});

export default agent({
  name: "desk",
  agents: [billing],
  async run({ text }, ctx) {
    const [command, argument = ""] = text.split(" ");
    const operations = {
      sleep: () => ctx.sleep("delay", argument),
      event: () => ctx.waitForEvent("payment", { name: "paid" }),
      role: () => ctx.approve("refund", { title: "Escalate?", role: "manager" }),
      expire: () => ctx.approve("refund", { title: "Hurry?", timeout: "1s" }),
      approve: () => ctx.approve("send", { title: "Send?" }),
      child: async () => (await ctx.callAgent("call", billing, argument)).text,
      schedule: async () => void (await ctx.scheduleMessage("later", { after: "1s", message: argument })),
      flood: () => ctx.say("x".repeat(2000)),
    };
    ctx.say(command + ":");
    ctx.say(String((await operations[command]?.()) ?? "done"));
  },
});
`;

const STORE_FLAGS = ["--store", "state.db"];

const createProject = () => createTempProject({ "agent.ts": AGENT_SOURCE });

const runChat = (cwd: string, ...args: string[]) => runCli(["chat", ...STORE_FLAGS, ...args], { cwd });

/** Opens the project's store as another process would, without taking its work. */
const openStore = (cwd: string) =>
  openRuntime(agent({ name: "desk", run: () => "" }), { store: sqliteStore(join(cwd, "state.db")), resume: false });

async function startChat(cwd = createProject(), ...args: string[]) {
  const session = startInTerminal(["chat", ...STORE_FLAGS, ...args], { cwd });
  await session.waitForText("Ctrl-D exits.");
  return session;
}

describe("one turn", () => {
  test("stays for a short timer, reports it on stderr, and writes the reply once", async () => {
    const result = await runChat(createProject(), "sleep 2s");
    expect(result).toMatchObject({ status: 0, stdout: "sleep:done\n" });
    expect(result.stderr).toContain("Waiting for a timer that ends");
  });

  test.each([
    ["sleep 3d", "Waiting for a timer that ends"],
    ["child days", 'Waiting for the agent "billing", and for a timer that ends'],
  ])("exits with 4 at the long wait of %j, and leaves the run waiting", async (prompt, expectedStatus) => {
    const cwd = createProject();
    for (const args of [[prompt], ["--continue"]]) {
      const { status, stderr } = await runChat(cwd, ...args);
      expect([status, stderr]).toEqual([4, expect.stringContaining(expectedStatus)]);
    }
    expect(await runChat(cwd, "--continue", "hello")).toMatchObject({ status: 0, stdout: "hello:done\n" });
    expect((await (await openStore(cwd)).runs({ origin: "chat", status: "suspended" })).total).toBe(1);
  });

  test("picks up a run with --continue once its event has arrived, and takes an event that came early", async () => {
    const cwd = createProject();
    expect(await runChat(cwd, "event")).toMatchObject({ status: 4, stdout: "event:\n" });
    const runtime = await openStore(cwd);
    await runtime.sendEvent("paid", 7);
    expect(await runChat(cwd, "--continue")).toMatchObject({ status: 0, stdout: "7\n" });
    await runtime.sendEvent("paid", 8);
    expect(await runChat(cwd, "event")).toMatchObject({ status: 0, stdout: "event:8\n" });
  });

  test.each([
    ["role", "Escalate?", "true\n"],
    ["child", "Refund?", "refunded=true\n"],
    ["child manager", "Refund?", "refunded=true\n"],
  ])("exits with 3 at the approval of %j, which the next command answers", async (prompt, title, expectedReply) => {
    const cwd = createProject();
    expect(await runChat(cwd, prompt)).toMatchObject({ status: 3, stderr: expect.stringContaining(title) });
    expect(await runChat(cwd, "--continue", "yes")).toMatchObject({ status: 0, stdout: expectedReply });
  });

  test("does not use an answer that comes after the deadline", async () => {
    const cwd = createProject();
    expect((await runChat(cwd, "expire")).status).toBe(3);
    await sleep(1000);
    const result = await runChat(cwd, "--continue", "yes");
    expect(result).toMatchObject({ status: 0, stdout: "false\n", stderr: expect.stringContaining("expired") });
  });

  test("runs a scheduled message that came due with --continue", async () => {
    const cwd = createProject();
    const result = await runChat(cwd, "schedule reminder");
    expect(result).toMatchObject({ status: 0, stderr: expect.stringContaining("A message is scheduled for") });
    await sleep(1000);
    expect(await runChat(cwd, "--continue")).toMatchObject({ status: 0, stdout: "reminder:done\n" });
  });

  test.each([
    ["SIGINT", 130, "cancelled"],
    ["SIGTERM", 4, "suspended"],
  ] as const)("exits after %s during a wait with %d, and the run is %s", async (signal, exitCode, status) => {
    const chat = spawnCli(["chat", ...STORE_FLAGS, "sleep 50s"], { cwd: createProject() });
    await chat.waitForOutput(/Waiting for/);
    expect(await chat.stop(signal)).toBe(exitCode);
    expect((await (await openStore(chat.cwd)).runs()).items).toMatchObject([{ status }]);
  });

  test("names the flag of a limit", async () => {
    const result = await runChat(createProject(), "--max-output-bytes", "1000", "flood");
    expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("--max-output-bytes") });
  });
});

describe("on a terminal", () => {
  test("a suspended run has a status line, blocks no message, and keeps typed text when it continues", async () => {
    const session = await startChat();
    session.sendKeys("event\r");
    await session.waitForText('Waiting for the event "paid".');
    session.sendKeys("hello\r");
    await session.waitForText("hello:done");
    await session.waitForText('Waiting for the event "paid".');
    session.sendKeys("unfin");
    await session.waitForText("unfin");
    await (await openStore(session.cwd)).sendEvent("paid", 777);
    await session.waitForText("> event (continued)\r\n777");
    await session.waitForText("> ");
    session.sendKeys("ished\r");
    await session.waitForText("unfinished:done");
  });

  test("Ctrl-D leaves a suspended run waiting, and Ctrl-C cancels it", async () => {
    const first = await startChat();
    first.sendKeys("sleep 3d\r");
    await first.waitForText("Waiting for a timer");
    first.sendKeys(CTRL_D);
    expect(await first.exited).toBe(0);
    const second = await startChat(first.cwd, "--continue");
    await second.waitForText("Waiting for a timer");
    second.sendKeys(CTRL_C);
    await second.waitForText("Cancelled.");
    await second.waitForText("> ");
    second.sendKeys(CTRL_C);
    expect(await second.exited).toBe(0);
  });

  test("approvals of a role, a called agent and a scheduled message are asked, and an expired one closes", async () => {
    const session = await startChat();
    for (const [expectedText, input] of [
      ["> ", "role"],
      ["[n]o: ", ""],
      ['Waiting for the role "manager" (Escalate?).', ""],
      ["[n]o: ", "maybe"],
      ["Answer yes or no.", "y"],
      ["true", "child manager"],
      ["[n]o: ", "n"],
      ["refunded=false", "schedule approve"],
      ["[n]o: ", "y"],
      ["true", "expire"],
    ] as const) {
      await session.waitForText(expectedText);
      session.sendKeys(`${input}\r`);
    }
    await session.waitForText("The question expired.\r\n");
    await session.waitForText("false");
    expect(session.stdout).toContain("> approve (in the background)");
  });
});
