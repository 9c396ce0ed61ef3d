import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectEditor, createStdioStream, selectPermissionOption } from "../support/acp-clients.ts";
import { runCli, spawnCli } from "../support/cli.ts";
import { startModelServer } from "../support/model-server.ts";
import { createTempProject } from "../support/project.ts";
import { createAgentProject } from "./fixtures.ts";

test("piped stdout receives only the reply, and the process exits despite the agent's timer", async () => {
  const cwd = createAgentProject();
  const withLogs = await runCli(["chat", "writeStdout"], { cwd });
  expect(withLogs).toEqual({ status: 0, stdout: "ok\n", stderr: "loading\na logged line\nand more" });
  const withArtifact = await runCli(["chat", "agent.ts", "allOutputKinds"], { cwd });
  expect(withArtifact).toEqual({ status: 0, stdout: 'done\n{\n  "n": 1\n}\n', stderr: "loading\n" });
});

test("piped stdout omits the text of a failed attempt", async () => {
  expect((await runCli(["chat", "flaky"], { cwd: createAgentProject() })).stdout).toBe("attempt 2\n");
});

test.each([
  [[], "\ufeffone\ntwo\r\n", "one\ntwo"],
  [["Review:", "-"], "a diff\n", "Review:\n\na diff"],
  [["explain main.ts"], "", "explain main.ts"],
  [["two", "words"], "unread", "two words"],
])("the arguments %j and stdin %j form the prompt %j", async (args, input, prompt) => {
  expect((await runCli(["chat", ...args], { cwd: createAgentProject(), input })).stdout).toBe(`echo: ${prompt}\n`);
});

test("piped stdin never answers an approval, and a later command can", async () => {
  const cwd = createAgentProject();
  const paused = await runCli(["chat", "deploy"], { cwd, input: "yes\n" });
  expect(paused).toMatchObject({ status: 3, stdout: "Ready. \n" });
  expect(paused.stderr).toContain("a.txt\n- old\n+ new\nDeploy?\n");
  const [, threadId = ""] = /--thread (\S+)/.exec(paused.stderr) ?? [];

  expect(await runCli(["chat", "--thread", threadId, "perhaps"], { cwd })).toMatchObject({ status: 3, stdout: "" });
  expect(existsSync(join(cwd, "effects.log"))).toBe(false);
  expect(await runCli(["chat", "--thread", threadId, "yes"], { cwd })).toMatchObject({
    status: 0,
    stdout: "approved\n",
  });
  expect(readFileSync(join(cwd, "effects.log"), "utf8")).toBe("deployed\n");
});

test("an approval that changed since it was shown is asked again with its new content", async () => {
  const cwd = createAgentProject();
  await runCli(["chat", "deploy"], { cwd });
  const agentPath = join(cwd, "agent.ts");
  writeFileSync(agentPath, readFileSync(agentPath, "utf8").replace("same\\nnew", "same\\nnewer"));
  const { status, stderr } = await runCli(["chat", "--continue", "yes"], { cwd });
  expect([status, existsSync(join(cwd, "effects.log"))]).toEqual([3, false]);
  expect(stderr).toMatch(/\+ newer\n.*has changed.*\nDeploy\?/);
});

test("--thread continues an editor's session without its 'always allow', and never answers its question", async () => {
  const cwd = createAgentProject();
  const cli = spawnCli(["acp"], { cwd });
  const client = await connectEditor(createStdioStream(cli.child), {
    handlers: { "session/request_permission": selectPermissionOption("allow_always") },
  });
  const [allowedId, askingId] = await Promise.all([client.newSession({ cwd }), client.newSession({ cwd })]);
  await client.prompt(allowedId, "deploy");
  await client.prompt(askingId, "city");
  await client.close();
  await cli.exited;
  const continueThread = (threadId: string, text: string) => runCli(["chat", "--thread", threadId, text], { cwd });

  expect((await continueThread(allowedId, "count")).stdout).toBe("turn 2\n");
  expect((await continueThread(allowedId, "deploy")).status).toBe(3);
  expect((await continueThread(allowedId, "always")).status).toBe(3);
  expect(readFileSync(join(cwd, "effects.log"), "utf8")).toBe("deployed\n");
  expect((await continueThread(askingId, "count")).stderr).toContain("waits for an answer in an editor");
  expect((await runCli(["chat", "--continue", "count"], { cwd })).stderr).toContain("no earlier chat");
});

test("--continue resumes the latest thread of the same root", async () => {
  const cwd = createAgentProject({ "other/.keep": "" });
  await runCli(["chat", "count"], { cwd });
  expect((await runCli(["chat", "--continue", "count"], { cwd })).stdout).toBe("turn 2\n");
  const otherRoot = await runCli(["chat", "--continue", "--root", "other", "count"], { cwd });
  expect(otherRoot).toMatchObject({ status: 1, stderr: expect.stringContaining("no earlier chat") });
  const unknown = await runCli(["chat", "--thread", "nope", "count"], { cwd });
  expect(unknown).toMatchObject({ status: 1, stderr: expect.stringContaining('has no thread "nope"') });
});

test("SIGINT cancels the turn and keeps the emitted text", async () => {
  const chat = spawnCli(["chat", "hang"], { cwd: createAgentProject() });
  await chat.waitForOutput(/hanging/);
  expect(await chat.stop("SIGINT")).toBe(130);
  expect(chat.stdout).toBe("started\n");
});

test("a thread accepts one chat process at a time, and is released when that process is killed", async () => {
  const cwd = createAgentProject();
  const chat = spawnCli(["chat", "hang"], { cwd });
  await chat.waitForOutput(/hanging/);
  expect((await runCli(["chat", "-c", "count"], { cwd })).stderr).toContain("open elsewhere");
  await chat.stop();
  expect(await runCli(["chat", "-c", "count"], { cwd })).toMatchObject({ status: 0, stdout: "turn 1\n" });
});

test("control characters are replaced with visible symbols", async () => {
  const { stdout, stderr } = await runCli(["chat", "controlCharacters"], { cwd: createAgentProject() });
  expect(stdout).toBe("a␛]0;title␇\ufffd2J\ufffdb\n");
  expect(stderr).toContain("Run ␛[8mhidden?");
});

test("a slow reader receives a long reply in full, and a closed pipe is not an error", async () => {
  const cwd = createTempProject({
    "agent.ts": 'export default () => { console.error("returning"); return "é".repeat(2 ** 21); };',
  });
  const slow = spawnCli(["chat", "go"], { cwd });
  slow.child.stdout.pause();
  await slow.waitForOutput(/returning/);
  slow.child.stdout.resume();
  expect([await slow.exited, slow.stdout.length]).toEqual([0, 2 ** 21 + 1]);

  const closed = spawnCli(["chat", "go"], { cwd });
  closed.child.stdout.destroy();
  expect([await closed.exited, closed.stderr]).toEqual([0, "returning\n"]);
});

test("--mode selects one of the agent's modes", async () => {
  const cwd = createAgentProject();
  expect(JSON.parse((await runCli(["chat", "--mode", "bold", "context"], { cwd })).stdout).mode).toBe("bold");
  expect((await runCli(["chat", "--mode", "unknown", "context"], { cwd })).stderr).toContain(
    "The agent's modes are: calm, bold.",
  );
});

test("--model runs the coding agent in the working directory, with the API key from the environment", async () => {
  const model = await startModelServer(
    { calls: [{ name: "read_file", input: { path: "a.txt" } }] },
    { text: "It says hi." },
  );
  const cwd = createTempProject({ "a.txt": "hi there" });
  const args = ["chat", "--model", "small", "--base-url", model.url, "What is in a.txt?"];
  const result = await runCli(args, { cwd, env: { GRAPHPORT_API_KEY: "key-of-the-test" } });
  expect(result).toEqual({ status: 0, stdout: "It says hi.\n", stderr: "" });
  expect(model.requests[1]?.results[0]).toContain("hi there");
  expect(model.requests[0]?.headers.authorization).toBe("Bearer key-of-the-test");
  expect(existsSync(join(cwd, ".graphport"))).toBe(false);
});
