import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { openEditorSession } from "../support/acp-clients.ts";
import { runCli, spawnCli, startServer } from "../support/cli.ts";
import { buildMcpReferenceServerConfig } from "../support/mcp-reference-server.ts";
import { MOCK_USAGE, type ScriptedResponse } from "../support/model-responses.ts";
import { startModelServer } from "../support/model-server.ts";
import { createTempProject } from "../support/project.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";
import { waitUntil } from "../support/wait-until.ts";
import { isProcessRunning, readTextFile } from "../tools/fixtures.ts";

const BUGGY_SOURCE = "module.exports = (a, b) => a - b;\n";
const PROJECT_FILES = {
  "add.cjs": BUGGY_SOURCE,
  "test.cjs": 'require("node:assert").equal(require("./add.cjs")(2, 2), 4); console.log("passed");',
};
const createCommandCall = (command: string) => ({ name: "run_command", input: { command } });
const BUG_FIX_TURNS: ScriptedResponse[] = [
  { reasoning: "Look first.", calls: [{ name: "read_file", input: { path: "add.cjs" } }] },
  { calls: [{ name: "edit_file", input: { path: "add.cjs", oldText: "a - b", newText: "a + b" } }] },
  { calls: [createCommandCall("node test.cjs")] },
  { text: "Fixed." },
];

const buildModelFlags = (url: string) => ["--model", "mock", "--base-url", url];
const API_TOKEN = "0123456789abcdef0123456789abcdef";
const connectA2aClient = (url: string) =>
  a2aClientFactories["1.0 JSON-RPC"](url, { authorization: `Bearer ${API_TOKEN}` });
const startCodingServer = (modelUrl: string, cwd: string) =>
  startServer(buildModelFlags(modelUrl), { cwd, env: { GRAPHPORT_TOKENS: `local:${API_TOKEN}` } });

test.each([
  ["the editor's files and terminal", true],
  ["the disk", false],
])("over ACP, the coding agent fixes a bug through %s", async (_name, hasCapabilities) => {
  const { url, requests } = await startModelServer(...BUG_FIX_TURNS);
  const cwd = createTempProject(PROJECT_FILES);
  const agent = spawnCli(["acp", ...buildModelFlags(url)], { env: { GRAPHPORT_API_KEY: "fake-key" } });
  const editor = await openEditorSession(agent.child, { cwd, hasFilesAndTerminals: hasCapabilities });
  expect(await editor.prompt("Fix add")).toBe("end_turn");
  expect(readTextFile(cwd, "add.cjs")).toContain("a + b");
  expect(requests[3]?.results).toEqual([BUGGY_SOURCE, "Edited add.cjs.", "passed\n"]);
  expect(requests[0]?.headers.authorization).toBe("Bearer fake-key");
  expect(editor.getPermissionToolCalls()).toMatchObject([
    { content: [{ type: "diff", path: join(cwd, "add.cjs"), oldText: BUGGY_SOURCE }] },
    { title: "Run node test.cjs" },
  ]);
  for (const method of ["fs/read_text_file", "fs/write_text_file", "terminal/create"]) {
    expect(editor.getMessages(method).length > 0).toBe(hasCapabilities);
  }
  expect([editor.getText("agent_thought_chunk"), editor.getText("agent_message_chunk")]).toEqual([
    "Look first.",
    "Fixed.",
  ]);
  expect(editor.getUpdates()).toContainEqual(
    expect.objectContaining({ used: MOCK_USAGE.inputTokens + MOCK_USAGE.outputTokens }),
  );
});

test("over A2A, the coding agent resumes after SIGKILL at an approval and repeats no model call", async () => {
  const { url, requests } = await startModelServer(...BUG_FIX_TURNS);
  const cwd = createTempProject(PROJECT_FILES);
  const firstServer = await startCodingServer(url, cwd);
  const { id: taskId, ...pausedTask } = await (await connectA2aClient(firstServer.url)).send("Fix add");
  expect(pausedTask).toMatchObject({ state: "input-required", statusText: "Edit add.cjs" });
  await firstServer.stop("SIGKILL");
  expect(readTextFile(cwd, "add.cjs")).toBe(BUGGY_SOURCE);
  const client = await connectA2aClient((await startCodingServer(url, cwd)).url);
  expect(await client.send("yes", { taskId })).toMatchObject({ statusText: "Run node test.cjs" });
  expect(await client.send("yes", { taskId })).toMatchObject({ state: "completed", text: "Fixed." });
  expect(requests.map(({ results }) => results.at(-1))).toEqual([
    undefined,
    BUGGY_SOURCE,
    "Edited add.cjs.",
    "passed\n",
  ]);
});

test("a running command is killed when the server receives SIGKILL", async () => {
  const { url } = await startModelServer({ calls: [createCommandCall("sleep 60 & echo $! > pid; wait")] });
  const server = await startCodingServer(url, createTempProject({ pid: "" }));
  const client = await connectA2aClient(server.url);
  await client.send("yes", { taskId: (await client.send("Sleep")).id, wait: false });
  const pid = await waitUntil(() => Number(readTextFile(server.cwd, "pid")));
  expect(isProcessRunning(pid)).toBe(true);
  await server.stop("SIGKILL");
  await waitUntil(() => !isProcessRunning(pid));
});

test("an editor's MCP server provides tools, has its secret redacted, and exits when the editor disconnects", async () => {
  const { url, requests } = await startModelServer(
    { calls: [{ name: "everything__get-env", input: {} }] },
    { text: "Ok" },
  );
  const cwd = createTempProject();
  const agent = spawnCli(["acp", ...buildModelFlags(url), "--store", "state.db"], { cwd });
  const mcpServers = [
    { ...buildMcpReferenceServerConfig({ pidFile: "pid" }), env: [{ name: "SERVER_KEY", value: "fake-secret" }] },
  ];
  const editor = await openEditorSession(agent.child, { cwd, mcpServers });
  await editor.prompt("What is set?");
  expect(editor.getPermissionToolCalls()).toMatchObject([{ title: "everything: get-env" }]);
  expect(requests[1]?.results[0]).toContain("[SERVER_KEY]");
  agent.child.stdin.end();
  await agent.exited;
  await waitUntil(() => !isProcessRunning(Number(readTextFile(cwd, "pid"))));
  expect(readTextFile(cwd, "state.db")).toContain("[SERVER_KEY]");
  expect(readTextFile(cwd, "state.db") + agent.stdout + agent.stderr).not.toContain("fake-secret");
});

describe.each([
  ["OpenAI-compatible", "createOpenAICompatible", "openai-compatible"],
  ["Anthropic", "createAnthropic", "anthropic"],
])("an agent with its own MCP server, whose %s model fails transiently", (_name, factoryName, packageName) => {
  const createSumCall = (input: unknown) => ({ name: "everything__get-sum", input });

  async function createAgentProject() {
    const server = await startModelServer(
      { status: 429, headers: { "retry-after": "0" } },
      { calls: [createSumCall({ a: 1, b: 2 }), createSumCall('{"a": ')] },
      { text: "Dropped", interruption: "reset" },
      { text: "It is 3, and", finish: "length" },
    );
    const moduleSource = `
      import { ${factoryName} } from ${JSON.stringify(join(REPOSITORY_ROOT, "node_modules/@ai-sdk", packageName, "dist/index.js"))};
      import { agent } from "graphport";
      import { toolLoop } from "graphport/model";
      import { mcpTools } from "graphport/tools";
      const model = ${factoryName}({ name: "mock", baseURL: "${server.url}", apiKey: "key" })("claude-sonnet-4-5");
      const tools = mcpTools(${JSON.stringify(buildMcpReferenceServerConfig())}, { approval: false });
      export default agent({ name: "adder", graph: toolLoop({ model, tools, retry: { delayMs: 1 } }) });`;
    return { ...server, cwd: createTempProject({ "adder.mjs": moduleSource }) };
  }

  const expectedResults = [expect.stringContaining("is 3"), expect.stringContaining("not a JSON object")];

  test("completes the turn over ACP", async () => {
    const { cwd, requests } = await createAgentProject();
    const editor = await openEditorSession(spawnCli(["acp", "adder.mjs"], { cwd }).child, { cwd });
    expect(await editor.prompt("1 + 2?")).toBe("max_tokens");
    expect(editor.getText("agent_message_chunk")).toMatch(/It is 3, and$/);
    expect(editor.getUpdates().map(({ status }) => status)).toEqual(expect.arrayContaining(["completed", "failed"]));
    expect(requests.at(-1)?.results).toEqual(expectedResults);
  });

  test("completes the turn over A2A", async () => {
    const { cwd, requests } = await createAgentProject();
    const task = await (await connectA2aClient((await startServer(["adder.mjs"], { cwd })).url)).send("1 + 2?");
    const usage = { inputTokens: expect.any(Number), outputTokens: expect.any(Number) };
    const metadata = { "graphport/stopReason": "max_tokens", "graphport/usage": usage };
    expect(task).toMatchObject({ text: "It is 3, and", metadata });
    expect(requests.at(-1)?.results).toEqual(expectedResults);
  });
});

test("examples/coding-agent.ts runs under `graphport chat`", async () => {
  const { url, requests } = await startModelServer(BUG_FIX_TURNS[0] as ScriptedResponse, { text: "It subtracts." });
  const args = ["chat", join(REPOSITORY_ROOT, "examples/coding-agent.ts"), "What is wrong?", "--store", "memory"];
  const result = await runCli(args, { cwd: createTempProject(PROJECT_FILES), env: { OPENAI_BASE_URL: url } });
  expect(result).toMatchObject({ status: 0, stdout: expect.stringContaining("It subtracts.") });
  expect(requests[1]?.results).toEqual([BUGGY_SOURCE]);
});
