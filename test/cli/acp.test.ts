import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  connectEditor,
  createStdioStream,
  createWebSocketClientStream,
  selectPermissionOption,
} from "../support/acp-clients.ts";
import { runCli, spawnCli, startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { createAgentProject } from "./fixtures.ts";

async function startAcpAgent(cwd: string, ...flags: string[]) {
  const agent = spawnCli(["acp", ...flags], { cwd });
  const client = await connectEditor(createStdioStream(agent.child), {
    handlers: { "session/request_permission": selectPermissionOption("allow_once") },
  });
  return { agent, client };
}

test("stdout carries only JSON-RPC, and the module's output goes to stderr from import time", async () => {
  const imports = 'import { stdout } from "node:process"; stdout.write("by name\\n"); console.table([1]);';
  const cwd = createAgentProject({ "main.mjs": `${imports} export { default } from "./agent.ts";` });
  const { agent, client } = await startAcpAgent(cwd, "main.mjs");
  await client.prompt(await client.newSession(), "writeStdout");
  await agent.waitForOutput(/loading\nby name\n[\s\S]*a logged line\nand more/);
  for (const line of agent.stdout.trimEnd().split("\n")) expect(JSON.parse(line).jsonrpc).toBe("2.0");
});

test.each(["closes stdin", "crashes"])(
  "when the editor %s, the turn is stored and the process exits",
  async (action) => {
    const cwd = createAgentProject();
    const first = await startAcpAgent(cwd, "--eof-grace", "10ms");
    const session = await first.client.newSession();
    first.client.prompt(session, "hang").catch(() => {});
    await first.agent.waitForOutput(/hanging/);
    if (action === "crashes") for (const stream of first.agent.child.stdio) stream?.destroy();
    else first.agent.child.stdin.end();
    expect(await first.agent.exited).toBe(0);

    const { client } = await startAcpAgent(cwd);
    await client.load(session);
    expect(client.getText(session)).toBe("started");
  },
);

test("SIGTERM lets the running turn finish and rejects new prompts", async () => {
  const cwd = createAgentProject();
  const { agent, client } = await startAcpAgent(cwd);
  const session = await client.newSession();
  const otherSession = await client.newSession();
  const turn = client.prompt(session, "wait");
  await agent.waitForOutput(/waiting/);
  agent.child.kill("SIGTERM");
  await agent.waitForOutput(/Stopping/);
  await expect(client.prompt(otherSession, "count")).rejects.toMatchObject({ data: { reason: "unavailable" } });
  writeFileSync(join(cwd, "go"), "");
  expect(await turn).toBe("end_turn");
  expect(await agent.exited).toBe(0);
});

test("a bundled agent loads its sessions from any working directory", async () => {
  const env = { XDG_STATE_HOME: createTempProject() };
  const first = spawnCli(["acp"], { env });
  const second = spawnCli(["acp"], { env });
  const firstClient = await connectEditor(createStdioStream(first.child));
  const session = await firstClient.newSession({ cwd: first.cwd });
  await firstClient.prompt(session, "notes");
  await first.stop();
  const secondClient = await connectEditor(createStdioStream(second.child));
  await secondClient.load(session, { cwd: first.cwd });
  expect(secondClient.getText(session)).toContain("not a git repository");
  await second.stop();
  expect((await runCli(["prune", "--older-than", "0"], { env })).stdout).toContain("Removed 1");
});

test("a disabled protocol returns 404, which connect reports in one line", async () => {
  const withoutAcp = await startServer(["--no-acp"]);
  const withoutA2a = await startServer(["--no-a2a"]);
  const { status, stderr } = await runCli(["connect", withoutAcp.url]);
  expect({ status, stderr }).toEqual({ status: 1, stderr: expect.stringMatching(/^graphport: .*HTTP 404.*\n$/) });
  expect((await fetch(`${withoutA2a.url}/.well-known/agent-card.json`)).status).toBe(404);
  expect((await connectEditor(createWebSocketClientStream(withoutA2a.url))).initializeResult.agentInfo.name).toBe(
    "release-notes",
  );
});

test("connect enforces --max-payload-bytes", async () => {
  const { url } = await startServer();
  const client = await connectEditor(
    createStdioStream(spawnCli(["connect", url, "--max-payload-bytes", "1000"]).child),
  );
  await expect(client.prompt("any", "x".repeat(1000))).rejects.toThrow("1000 bytes (maxPayloadBytes)");
});

test("start-up loads no unused package, and loads esbuild only if the transpile cache is cold", async () => {
  const source = 'export default () => Object.keys(require.cache).filter((path) => path.endsWith("js")).join("\\n");';
  const cwd = createTempProject({ "report.ts": source });
  const listLoadedFiles = async () => {
    const { client } = await startAcpAgent(cwd, "report.ts");
    const session = await client.newSession();
    await client.prompt(session, "report");
    return client.getText(session);
  };
  expect(await listLoadedFiles()).toContain("node_modules/esbuild/");
  expect(await listLoadedFiles()).not.toMatch(/node_modules\/(pino|esbuild|ws|pg|@prometheus-io)\//);
});
