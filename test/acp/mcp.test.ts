import { expect, test } from "vitest";
import { connectMcp } from "../../src/tools/index.ts";
import { serveOverStdio } from "../support/acp-clients.ts";
import { buildMcpReferenceServerConfig } from "../support/mcp-reference-server.ts";
import { createTempProject } from "../support/project.ts";
import { echoAgent, rejectOnAbort, startSession } from "./fixture.ts";

const PARAMS_WITH_FAKE_SERVER = { mcpServers: [{ name: "m", command: "m", args: [], env: [] }] };

test("client MCP servers provide tools, and a failed server is reported once without its environment values", async () => {
  const run = async (_, { mcpTools, say }) => {
    const { parts } = await mcpTools.find(({ name }) => name === "echo").call({ message: "hi" });
    say(parts[0].text);
  };
  const capabilities = { session: { notices: {} } };
  const { client } = await startSession(serveOverStdio, run, { capabilities, server: { connectMcp } });
  const brokenServer = {
    name: "broken",
    command: "/no/such/server",
    args: [],
    env: [{ name: "KEY", value: "secret-value" }],
  };
  const id = await client.newSession({
    cwd: createTempProject(),
    mcpServers: [{ ...buildMcpReferenceServerConfig(), env: [] }, brokenServer],
  });
  await client.prompt(id, "one");
  await client.prompt(id, "two");
  expect(client.getText(id)).toBe("Echo: hiEcho: hi");
  expect(client.getUpdates(id, "notice")).toMatchObject([{ title: expect.stringContaining('"broken"') }]);
  expect(JSON.stringify(client.received)).not.toContain("secret-value");
});

test("without connectMcp, a client that lacks notices gets the warning as an agent message", async () => {
  const { client } = await startSession(serveOverStdio, echoAgent);
  const id = await client.newSession(PARAMS_WITH_FAKE_SERVER);
  await client.prompt(id, "hi");
  expect(client.getText(id)).toMatch(/^The MCP server "m" is not used.*\n\nhi$/);
});

test("a server that is still starting blocks neither session/cancel nor session/close", async () => {
  const { client } = await startSession(serveOverStdio, echoAgent, {
    server: { connectMcp: (_, { signal }) => rejectOnAbort(signal) },
  });
  const id = await client.newSession(PARAMS_WITH_FAKE_SERVER);
  const turn = client.prompt(id, "hi");
  await client.cancel(id);
  expect([await turn, await client.request("session/close", { sessionId: id })]).toEqual(["cancelled", {}]);
});

test("the servers of the least recently used sessions are closed, and reconnect on demand", async () => {
  const openConnections = new Set();
  const connect = async () => {
    const connection = { tools: [{ name: "t" }], failures: [], close: async () => openConnections.delete(connection) };
    openConnections.add(connection);
    return connection;
  };
  const { client } = await startSession(serveOverStdio, (_, ctx) => ctx.mcpTools[0].name, {
    server: { connectMcp: connect },
  });
  const sessionIds = [];
  for (let count = 0; count < 40; count++) sessionIds.push(await client.newSession(PARAMS_WITH_FAKE_SERVER));
  await client.prompt(sessionIds[0], "go");
  expect([client.getText(sessionIds[0]), openConnections.size]).toEqual(["t", 16]);
  for (const sessionId of sessionIds) await client.request("session/close", { sessionId });
  expect(openConnections.size).toBe(0);
});

test("a run that is approved after its session was reopened calls the new session's servers", async () => {
  const run = async (_, { mcpTools, approve, step }) => {
    const echoTool = mcpTools.find(({ name }) => name === "echo");
    await approve("a", { title: "A" });
    return (await step("echo", () => echoTool.call({ message: "hi" }))).parts[0].text;
  };
  const handlers = [
    (_, signal) => rejectOnAbort(signal),
    () => ({ outcome: { outcome: "selected", optionId: "allow" } }),
  ];
  const { client } = await startSession(serveOverStdio, run, {
    handlers: { "session/request_permission": (params, signal) => handlers.shift()(params, signal) },
    server: { connectMcp },
  });
  const setup = { cwd: createTempProject(), mcpServers: [{ ...buildMcpReferenceServerConfig(), env: [] }] };
  const id = await client.newSession(setup);
  const turn = client.prompt(id, "go");
  await expect.poll(() => handlers.length, { timeout: 15_000 }).toBe(1);
  await client.request("session/close", { sessionId: id });
  await turn;
  await client.load(id, setup);
  await expect.poll(() => client.getText(id), { timeout: 15_000 }).toBe("Echo: hi");
});
