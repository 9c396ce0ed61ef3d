import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import express from "express";
import Fastify from "fastify";
import { describe, expect, onTestFinished, test } from "vitest";
import { acpHandler } from "../../src/protocols/acp/remote/index.ts";
import {
  connectEditor,
  createHttpClientStream,
  createWebSocketClientStream,
  selectPermissionOption,
  startRemoteServer,
  TRANSPORTS,
} from "../support/acp-clients.ts";
import { createTempProject } from "../support/project.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { startNodeServer } from "../transport/http/fixture.ts";
import { echoAgent, startSession } from "./fixture.ts";
import {
  connectRawHttp,
  connectRawWebSocket,
  createPromptParams,
  createRequest,
  NEW_SESSION_PARAMS,
} from "./raw-clients.ts";

describe.each(TRANSPORTS.slice(1))("a remote client over %s", (transportName, host) => {
  test("can supply MCP servers only with allowClientMcp", async () => {
    const connectMcpCalls = [];
    const connectMcp = async (servers) => {
      connectMcpCalls.push(servers);
      return { tools: [], failures: [], close: async () => {} };
    };
    const setup = { mcpServers: [{ name: "m", command: "/bin/true", args: [], env: [] }] };
    const { client, id } = await startSession(host, echoAgent, { server: { connectMcp } });
    for (const request of [client.newSession(setup), client.load(id, setup), client.resume(id, setup)]) {
      await expect(request).rejects.toMatchObject({
        code: -32602,
        message: expect.stringContaining("--allow-client-mcp"),
      });
    }
    expect([connectMcpCalls.length, client.initializeResult.agentCapabilities.mcpCapabilities.http]).toEqual([
      0,
      false,
    ]);
    await (await startSession(host, echoAgent, { server: { connectMcp, allowClientMcp: true } })).client.newSession(
      setup,
    );
    expect(connectMcpCalls).toHaveLength(1);
  });

  test("gets only roots inside the server's root, for any cwd", async () => {
    const base = createTempProject({ "root/app/a": "", "root-next/a": "" });
    const [root, app, sibling] = ["root", "root/app", "root-next"].map((name) => join(base, name));
    mkdirSync(join(root, "lib"));
    symlinkSync(sibling, join(root, "link"));
    const { client } = await startSession(host, (_, ctx) => ctx.roots.join(), { runtime: { root } });
    const getRoots = async (cwd, additionalDirectories = []) => {
      const id = await client.newSession({ cwd, additionalDirectories });
      await client.prompt(id, "go");
      return client.getText(id).split(",");
    };
    expect(await getRoots(app, [sibling, `${root}/link`, `${root}/lib`])).toEqual([app, `${root}/lib`]);
    for (const cwd of [
      "/",
      sibling,
      `${root}/link`,
      `${root}/../root-next`,
      `${root}/link/../root-next`,
      `${root}/missing`,
      "C:\\a",
    ]) {
      expect(await getRoots(cwd)).toEqual([root]);
    }
  });

  test("gets the runtime and options that perConnection returns", async () => {
    const runtime = await openRuntime(() => "second");
    const perConnection = ({ principal, connectionId }) => ({
      runtime,
      info: { title: `${principal} ${connectionId.length}` },
    });
    const { client, id } = await startSession(host, echoAgent, { server: { perConnection } });
    await client.prompt(id, "first");
    expect([client.initializeResult.agentInfo.title, client.getText(id)]).toEqual(["local 36", "second"]);
  });

  test("takes over a turn that outlived its connection, with its open permission request", async () => {
    const disconnectGate = createGate();
    const runtime = await openRuntime(async (_, ctx) => {
      ctx.say("one ");
      const approved = ctx.approve("a", { title: "A" });
      await disconnectGate;
      ctx.say("two ");
      ctx.say(String(await approved));
    });
    const { url } = await startRemoteServer(runtime, { eofGraceMs: 60_000 });
    const first = await connectRawWebSocket(url);
    const id = await first.newSession();
    first.send(createRequest("p", "session/prompt", createPromptParams(id, "go")));
    await waitUntil(() => first.received.some(({ method }) => method === "session/request_permission"));
    first.socket.terminate();
    disconnectGate.release();
    const handlers = { "session/request_permission": selectPermissionOption("allow_once") };
    const second = await connectEditor(
      (transportName === "HTTP" ? createHttpClientStream : createWebSocketClientStream)(url),
      { handlers },
    );
    await waitUntil(() => second.load(id).catch(() => false));
    await waitUntil(() => second.getUpdates(id, "tool_call_update").length === 2);
    expect(second.getText(id)).toBe("one two true");
    expect(second.getUpdates(id, "tool_call")[0].toolCallId).toBe(
      second.getMessages("session/request_permission")[0].params.toolCall.toolCallId,
    );
  });
});

test("$/cancel_request cancels a client's own prompt, not a taken-over prompt with the same request id", async () => {
  const runtime = await openRuntime(echoAgent);
  const { url } = await startRemoteServer(runtime, { eofGraceMs: 60_000 });
  const first = await connectRawWebSocket(url);
  const sessionId = await first.newSession();
  first.send(createRequest("p", "session/prompt", createPromptParams(sessionId, "wait")));
  await waitUntil(() => runtime.load.working === 1);
  first.socket.terminate();

  const second = await connectRawWebSocket(url);
  await waitUntil(async () => (await second.request("session/load", { ...NEW_SESSION_PARAMS, sessionId })).result);
  second.send(createRequest("p", "session/prompt", createPromptParams(await second.newSession(), "wait")));
  await waitUntil(() => runtime.load.working === 2);
  second.send({ jsonrpc: "2.0", method: "$/cancel_request", params: { requestId: "p" } });
  expect((await second.waitForResponse("p")).result).toEqual({ stopReason: "cancelled" });
  expect((await runtime.runs({ status: "working" })).items).toMatchObject([{ threadId: sessionId }]);
  second.send({ jsonrpc: "2.0", method: "session/cancel", params: { sessionId } });
  await waitUntil(() => runtime.load.working === 0);
});

test("a disconnected turn that is not taken over is cancelled after eofGraceMs", async () => {
  const runtime = await openRuntime(echoAgent);
  const { url } = await startRemoteServer(runtime, { eofGraceMs: 50, timeouts: { acpReconnectMs: 1000 } });
  const client = await connectRawHttp(url);
  await client.send(createRequest("p", "session/prompt", createPromptParams(await client.newSession(), "wait")));
  client.connectionStream.abort();
  expect(await waitUntil(async () => (await runtime.runs({ status: "cancelled" })).total)).toBe(1);
});

describe.each([
  ["Express", (handler) => startNodeServer(express().use(express.json()).use("/agent", handler.request))],
  [
    "Fastify",
    async (handler) => {
      const app = Fastify({ forceCloseConnections: true });
      app.addHook("onRequest", (request, reply, done) => handler.request(request.raw, reply.raw, done));
      onTestFinished(() => app.close());
      return { server: app.server, url: await app.listen({ host: "127.0.0.1", port: 0 }) };
    },
  ],
])("mounted in %s", (_framework, mountHandler) => {
  test.each([createHttpClientStream, createWebSocketClientStream])(
    "acpHandler serves a turn %$",
    async (createStream) => {
      const handler = acpHandler(await openRuntime(echoAgent), { prefix: "/agent" });
      const { server, url } = await mountHandler(handler);
      server.on("upgrade", handler.upgrade);
      onTestFinished(handler.close);
      const client = await connectEditor(createStream(`${url}/agent`));
      const id = await client.newSession();
      expect([await client.prompt(id, "hi"), client.getText(id)]).toEqual(["end_turn", "hi"]);
    },
  );
});
