import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectEditor, createStdioStream, selectPermissionOption } from "../support/acp-clients.ts";
import { spawnCli, startServer } from "../support/cli.ts";
import { buildMcpReferenceServerConfig } from "../support/mcp-reference-server.ts";
import { createTempProject } from "../support/project.ts";
import { waitForever } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError } from "./fixture.ts";

const AGENT_SOURCE = `
import { agent, END, graph, START, value } from "graphport";
import { workspaceTools } from "graphport/tools";

console.log("on import");

const actGraph = graph({ messages: value([]) })
  .nodes({
    async act(_, ctx) {
      const { text } = ctx.input;
      ctx.say(\`[\${text}]\`);
      if (text === "tool") await ctx.approve("edit", { title: "Edit" });
      if (text === "timer") await new Promise(() => setInterval(() => ctx.say("."), 5));
      if (text === "child") ctx.say(await workspaceTools.run_command.run({ command: "cat; echo from a child" }, ctx, {}));
      return { messages: [] };
    },
  })
  .edges({ [START]: "act", act: END });

export default agent({ name: "process", graph: actGraph, input: ({ text }) => ({ messages: [text] }), output: () => undefined });
`;

async function launchAgent(
  cwd = createTempProject({ "agent.mjs": AGENT_SOURCE }),
  onPermission = selectPermissionOption("allow_once"),
) {
  const cli = spawnCli(["acp", "agent.mjs"], { cwd });
  const client = await connectEditor(createStdioStream(cli.child), {
    handlers: { "session/request_permission": onPermission },
  });
  return { cli, client, cwd };
}

function isProcessAlive(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

test("neither console.log in the module nor a tool's child process corrupts the protocol streams", async () => {
  const { cli, client, cwd } = await launchAgent();
  const id = await client.newSession({ cwd });
  expect(await client.prompt(id, "child")).toBe("end_turn");
  expect(client.getText(id)).toContain("from a child");
  expect(
    cli.stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual(client.received);
  await cli.waitForOutput(/on import/);
});

test("after EOF, the process and its MCP server exit despite a node's timer, and the turn is persisted", async () => {
  const { cli, client, cwd } = await launchAgent();
  const pidFile = join(cwd, "pid");
  const id = await client.newSession({ cwd, mcpServers: [{ ...buildMcpReferenceServerConfig({ pidFile }), env: [] }] });
  const turn = client.prompt(id, "timer");
  await waitUntil(() => client.getText(id).includes("."));
  cli.child.stdin.end();
  expect([await turn, await cli.exited]).toEqual(["cancelled", 0]);
  await waitUntil(() => !isProcessAlive(Number(readFileSync(pidFile, "utf8"))));
  const second = await launchAgent(cwd);
  await second.client.load(id, { cwd });
  expect(second.client.getText(id)).toBe(client.getText(id));
});

test("after a kill, session/load replays text and final tool call statuses that are not in the graph state", async () => {
  const { cli, client, cwd } = await launchAgent();
  const id = await client.newSession({ cwd });
  await client.prompt(id, "plain");
  await client.prompt(id, "tool");
  const second = await launchAgent(cwd);
  await expect(second.client.load(id, { cwd })).rejects.toMatchObject(buildExpectedError("busy"));
  await cli.stop();
  await second.client.load(id, { cwd });
  expect(second.client.getUpdates(id).map(({ content, status }) => content?.text ?? status)).toEqual([
    "plain",
    "[plain]",
    "tool",
    "[tool]",
    "completed",
  ]);
});

test("an approval stays open across EOF, SIGTERM and SIGKILL, and the next process continues the run", async () => {
  const cwd = createTempProject({ "agent.mjs": AGENT_SOURCE });
  let id: string;
  for (const signal of [undefined, "SIGTERM", "SIGKILL"] as const) {
    const { cli, client } = await launchAgent(cwd, waitForever);
    if (id) await client.load(id, { cwd });
    else {
      id = await client.newSession({ cwd });
      client.prompt(id, "tool").catch(() => {});
    }
    await waitUntil(() => client.getMessages("session/request_permission")[0]);
    if (signal) cli.child.kill(signal);
    else cli.child.stdin.end();
    await cli.exited;
  }
  const { client } = await launchAgent(cwd);
  await client.load(id, { cwd });
  await waitUntil(() => client.getUpdates(id).at(-1).status === "completed");
  expect(client.getText(id)).toBe("[tool]");
});

test("graphport connect exposes a remote agent on stdio", async () => {
  const secret = "alice-secret-0123456789";
  const server = await startServer(["agent.mjs"], {
    cwd: createTempProject({ "agent.mjs": AGENT_SOURCE }),
    env: { GRAPHPORT_TOKENS: `alice:${secret}` },
  });
  const cli = spawnCli(["connect", server.url], { env: { GRAPHPORT_TOKEN: secret } });
  const client = await connectEditor(createStdioStream(cli.child));
  const id = await client.newSession();
  await client.prompt(id, "hi");
  await client.close();
  expect([client.getText(id), await cli.exited]).toEqual(["[hi]", 0]);
});
