import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect, test } from "vitest";
import { runCli } from "../support/cli.ts";
import { createAgentProject, startInTerminal } from "./fixtures.ts";

const CTRL_C = "\x03";
const CTRL_D = "\x04";

async function startChat(cwd = createAgentProject(), ...args: string[]) {
  const session = startInTerminal(["chat", ...args], { cwd });
  await session.waitForText("Ctrl-D exits.");
  return session;
}

test("a turn shows progress, thoughts, the plan and tool calls", async () => {
  const session = await startChat();
  await session.waitForText("> ");
  session.sendKeys("allOutputKinds\r");
  for (const text of ["Warming up", "Let me see.", "● Look around", "✓ Read a.txt", "done", '"n": 1', "> "]) {
    await session.waitForText(text);
  }
  session.sendKeys(CTRL_D);
  expect(await session.exited).toBe(0);
  expect(session.stdout).toContain("--thread");
});

test("the text of parallel nodes is not interleaved, on a terminal or in a pipe", async () => {
  const cwd = createAgentProject({
    "parallel.ts": `import { agent, END, graph, START } from "graphport";
      const createSpeaker = (name) => async (_state, ctx) => {
        ctx.say(name + "1 \\ud83d");
        await ctx.step("wait", () => {});
        ctx.say("\\ude00 " + name + "2 ");
      };
      const nodes = { a: createSpeaker("A"), b: createSpeaker("B") };
      export default agent({ name: "test", graph: graph({}).nodes(nodes).edges({ [START]: ["a", "b"], a: END, b: END }) });`,
  });
  const expectedText = "A1 😀 A2 B1 😀 B2 ";
  const session = startInTerminal(["chat", "parallel.ts", "go"], { cwd });
  await session.exited;
  expect(session.stdout).toContain(expectedText);
  expect((await runCli(["chat", "parallel.ts", "go"], { cwd })).stdout).toBe(`${expectedText}\n`);
});

test("the agent's console output erases the progress line", async () => {
  const session = startInTerminal(["chat", "print"], { cwd: createAgentProject() });
  await session.waitForText("Printing");
  writeFileSync(join(session.cwd, "go"), "");
  await session.exited;
  expect(session.stdout).toContain("Printing\r\x1b[2Kprinted\r\n");
});

test("approvals and questions repeat until the answer is valid, and 'always' is remembered", async () => {
  const session = await startChat();
  const exchanges = [
    ["> ", "deploy"],
    ["[a]lways: ", "maybe"],
    ["Answer yes or no.", "n"],
    ["denied", "deploy"],
    ["[a]lways: ", "a"],
    ["approved", "deploy"],
    ["approved", "parallelApprovals"],
    ["One?", "y"],
    ["Two?", "n"],
    ["true,false", "city"],
    ["Which city?", "Oslo"],
  ] as const;
  for (const [expectedText, input] of exchanges) {
    await session.waitForText(expectedText);
    session.sendKeys(`${input}\r`);
  }
  await session.waitForText("city=Oslo");
  expect(readFileSync(join(session.cwd, "effects.log"), "utf8")).toBe("deployed\ndeployed\n");
});

test("input typed before a question appears becomes the next message, not the answer", async () => {
  const session = await startChat();
  await session.waitForText("> ");
  session.sendKeys("delayedDeploy\r");
  await session.waitForText("thinking");
  session.sendKeys("yes\r");
  await session.waitForText("yes\r");
  writeFileSync(join(session.cwd, "go"), "");
  await session.waitForText("[a]lways: ");
  session.sendKeys("no\r");
  await session.waitForText("denied");
  await session.waitForText("echo: yes");
});

test("Ctrl-C cancels a streaming turn or a question, and exits only from an empty prompt", async () => {
  const session = await startChat();
  await session.waitForText("> ");
  for (const [message, expectedText] of [
    ["hang", "started"],
    ["deploy", "[a]lways: "],
  ] as const) {
    session.sendKeys(`${message}\r`);
    await session.waitForText(expectedText);
    session.sendKeys(CTRL_C);
    await session.waitForText("Cancelled.");
    await session.waitForText("> ");
  }
  session.sendKeys(`half a thought${CTRL_C}pasted\rlines\r`);
  await session.waitForText("echo: pasted\r\nlines");
  await session.waitForText("> ");
  session.sendKeys(CTRL_C);
  expect(await session.exited).toBe(0);
});

test("--continue prints the last turn and asks its open question", async () => {
  const cwd = createAgentProject();
  await runCli(["chat", "city"], { cwd });
  const abandoned = await startChat(cwd);
  await abandoned.waitForText("> ");
  abandoned.sendKeys(CTRL_D);
  await abandoned.exited;

  const session = await startChat(cwd, "--continue");
  await session.waitForText("> city");
  await session.waitForText("Which city?");
  session.sendKeys("Lima\r");
  await session.waitForText("city=Lima");
});

test("a single turn on a terminal asks its question and exits, and logs use the text format", async () => {
  const cwd = createAgentProject();
  const approving = startInTerminal(["chat", "controlCharacters"], { cwd });
  await approving.waitForText("[n]o: ");
  approving.sendKeys("y\r");
  expect(await approving.exited).toBe(0);
  expect(approving.stdout).not.toMatch(/\]0;title\p{Cc}|\p{Cc}\[8m/u);

  const failing = startInTerminal(["chat", "fail"], { cwd });
  expect(await failing.exited).toBe(1);
  expect(failing.stdout).toMatch(/\d\d:\d\d:\d\d ERROR Unexpected error .*errorId=.*\r\n {2}Error: private detail/);
  expect(failing.stdout).toMatch(/at .*agent\.ts:\d+:\d+\)\r\n {2}Caused by Error: refused/);
});

test("a question stays open across Ctrl-D, SIGTERM, SIGHUP and SIGKILL", async () => {
  const cwd = createAgentProject({
    "pid.mjs": 'console.error("pid", process.pid, ";"); export { default } from "./agent.ts";',
  });
  let args = ["deploy"];
  for (const signal of ["SIGTERM", undefined, "SIGHUP", "SIGKILL"] as const) {
    const session = startInTerminal(["chat", "pid.mjs", ...args], { cwd });
    await session.waitForText("[a]lways: ");
    if (signal) process.kill(Number(/pid\D+(\d+)/.exec(stripVTControlCharacters(session.stdout))?.[1]), signal);
    else session.sendKeys(CTRL_D);
    await session.exited;
    args = ["--continue"];
  }
  expect((await runCli(["chat", "--continue", "yes"], { cwd })).stdout).toBe("approved\n");
});
