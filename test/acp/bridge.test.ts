import { once } from "node:events";
import { createServer } from "node:http";
import { PassThrough } from "node:stream";
import { agent } from "@agentclientprotocol/sdk";
import { createNodeHttpHandler } from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { describe, expect, onTestFinished, test } from "vitest";
import { MAX_RECEIVED_MESSAGE_SIZE } from "../../src/protocols/acp/remote/client-transport.ts";
import { acpHandler, bridge } from "../../src/protocols/acp/remote/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { connectEditor, createStdioStream, selectPermissionOption, startRemoteServer } from "../support/acp-clients.ts";
import { openRuntime, waitForever } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError, echoAgent } from "./fixture.ts";
import { createPromptParams, createRawStdioClient, createRequest, INITIALIZE_REQUEST } from "./raw-clients.ts";

const token = "alice-secret-0123456789";

function startBridge(url: string, options = {}) {
  const stdin = new PassThrough();
  const stdout = new PassThrough();
  return { stdin, stdout, outcome: bridge(url, { input: stdin, output: stdout, ...options }).catch((error) => error) };
}

async function startPendingPrompt(url: string, options = {}) {
  const bridgeHandle = startBridge(url, options);
  const client = createRawStdioClient(bridgeHandle);
  client.send(INITIALIZE_REQUEST);
  const id = await client.newSession();
  client.send(createRequest("p", "session/prompt", createPromptParams(id, "wait")));
  await waitUntil(() => client.getText());
  return { ...bridgeHandle, client, id };
}

/** Starts a server that does not accept WebSocket upgrades. */
async function startHttpServer(listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

function serveHttpOnly(runtime, options = {}) {
  const acp = acpHandler(runtime, options);
  onTestFinished(() => acp.close());
  return startHttpServer(acp.request);
}

describe.each([
  ["WebSocket", startRemoteServer],
  ["HTTP", serveHttpOnly],
])("over %s", (_transport, startAgent) => {
  test("the bridge forwards the official client's requests as the token's principal", async () => {
    const runtime = await openRuntime(async (_, ctx) => `${ctx.principal} ${await ctx.approve("a", { title: "A" })}`);
    const { url } = await startAgent(runtime, { authenticate: tokens(`alice:${token}`) });
    const bridgeHandle = startBridge(url, { token: `${token}\n` });
    const client = await connectEditor(createStdioStream(bridgeHandle), {
      handlers: { "session/request_permission": selectPermissionOption("allow_once") },
    });
    const id = await client.newSession();
    await client.prompt(id, "go");
    await client.close();
    expect([client.getText(id), await bridgeHandle.outcome]).toEqual(["alice true", undefined]);

    const secondClient = await connectEditor(createStdioStream(startBridge(url, { token })));
    for (const unknownId of ["none", "n\nö"])
      await expect(secondClient.load(unknownId)).rejects.toMatchObject({ code: -32002 });
    await expect(secondClient.prompt("none", "go")).rejects.toMatchObject({ code: -32002 });
    await waitUntil(() => secondClient.load(id).catch(() => false));
    expect(secondClient.getText(id)).toBe("alice true");
  });

  test("the end of input leaves an open approval for the next bridge", async () => {
    const { url } = await startAgent(await openRuntime(async (_, ctx) => `${await ctx.approve("a", { title: "A" })}`));
    const connectWithHandler = (bridgeHandle, handler) =>
      connectEditor(createStdioStream(bridgeHandle), { handlers: { "session/request_permission": handler } });
    const firstBridge = startBridge(url);
    const first = await connectWithHandler(firstBridge, waitForever);
    const id = await first.newSession();
    const stopReason = first.prompt(id, "go");
    await waitUntil(() => first.getMessages("session/request_permission")[0]);
    firstBridge.stdin.end();
    expect([await stopReason, await firstBridge.outcome]).toEqual(["cancelled", undefined]);

    const second = await connectWithHandler(startBridge(url), selectPermissionOption("allow_once"));
    await second.load(id);
    await expect.poll(() => second.getText(id)).toBe("true");
  });

  test("a line over maxPayloadBytes fails only its request, and the end of input cancels a pending turn", async () => {
    const { url } = await startAgent(await openRuntime(echoAgent));
    const { client, id, stdin, outcome } = await startPendingPrompt(url, { maxPayloadBytes: 1000 });
    expect((await client.request("session/prompt", createPromptParams(id, "x".repeat(1000)))).error.code).toBe(-32600);
    stdin.end();
    expect([(await client.waitForResponse("p")).result.stopReason, await outcome]).toEqual(["cancelled", undefined]);
  });
});

test("the bridge works with the official SDK's server over HTTP", async () => {
  const app = agent()
    .onRequest("initialize", () => ({ protocolVersion: 1 }))
    .onRequest("session/new", () => ({ sessionId: "s1" }))
    .onRequest("session/prompt", async ({ params: { sessionId }, client }) => {
      const { content } = await client.request("fs/read_text_file", { sessionId, path: "/a" });
      return { stopReason: content };
    });
  const { url } = await startHttpServer(createNodeHttpHandler(new AcpServer({ agent: app })));
  const handlers = { "fs/read_text_file": () => ({ content: "end_turn" }) };
  const client = await connectEditor(createStdioStream(startBridge(url)), {
    capabilities: { fs: { readTextFile: true } },
    handlers,
  });
  expect(await client.prompt(await client.newSession(), "go")).toBe("end_turn");
});

test("when the HTTP server closes, pending requests fail and the bridge rejects", async () => {
  const server = await serveHttpOnly(await openRuntime(echoAgent));
  const { client, outcome } = await startPendingPrompt(server.url);
  server.close();
  expect((await client.waitForResponse("p")).error).toMatchObject(buildExpectedError("unavailable"));
  expect((await outcome).message).toMatch(/was lost/);
});

test("the bridge ignores unknown SSE fields, and rejects when an event exceeds the size limit", async () => {
  const chunk = Buffer.alloc(2 ** 20, "x");
  const { url } = await startHttpServer((request, response) => {
    if (request.headers.upgrade) return response.writeHead(426).end();
    if (request.method !== "GET") return response.writeHead(202, { "acp-connection-id": "c1" }).end();
    response.writeHead(200, { "content-type": "text/event-stream" }).write("unknown: field\n\ndata: ");
    for (let size = 0; size <= MAX_RECEIVED_MESSAGE_SIZE; size += chunk.length) response.write(chunk);
  });
  const bridgeHandle = startBridge(url);
  const client = createRawStdioClient(bridgeHandle);
  client.send(INITIALIZE_REQUEST);
  expect((await bridgeHandle.outcome).message).toMatch(/was lost \(an event exceeds 104857600 characters\)/);
  expect((await client.waitForResponse(0)).error).toMatchObject(buildExpectedError("unavailable"));
});

test("a connection error names its cause and omits secrets", async () => {
  const server = await startRemoteServer(await openRuntime(echoAgent), { authenticate: tokens(`alice:${token}`) });
  const getErrorMessage = async (url, options?) => (await startBridge(url, options).outcome).message;
  expect(await getErrorMessage(server.url, { token: "wrong" })).toMatch(/HTTP 401\. A valid token is required\.$/);
  expect(await getErrorMessage(`${server.url}/else?key=hidden`, { token })).toMatch(
    /\/else: it responded with HTTP 404/,
  );
  expect(await getErrorMessage(server.url, { token: "two\nlines" })).toBe(
    "The token must contain only visible ASCII characters.",
  );
  expect(await getErrorMessage(`localhost:${server.port}`)).toMatch(/must start with/);
  expect(await getErrorMessage(server.url.replace("//", "//me:hidden@"))).toMatch(/must not contain credentials/);
  await server.close();
  expect(await getErrorMessage(server.url)).toMatch(/ECONNREFUSED/);
});

test("when the server closes the WebSocket, pending requests fail and the bridge rejects", async () => {
  const { url } = await startRemoteServer(await openRuntime(echoAgent), { maxPayloadBytes: 1000 });
  const { client, outcome } = await startPendingPrompt(url);
  client.send(createRequest("big", "_big", "x".repeat(1000)));
  expect((await client.waitForResponse("p")).error).toMatchObject(buildExpectedError("unavailable"));
  expect((await outcome).message).toMatch(/was lost .* 1009/);
});
