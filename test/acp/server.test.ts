import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { agent } from "../../src/index.ts";
import { AcpServer } from "../../src/protocols/acp/index.ts";
import { startStdioServer } from "../support/acp-clients.ts";
import { findSchemaViolation } from "../support/acp-schema.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError, echoAgent, rejectOnAbort } from "./fixture.ts";
import {
  createPromptParams,
  createRawStdioClient,
  createRequest,
  INITIALIZE_REQUEST,
  NEW_SESSION_PARAMS,
} from "./raw-clients.ts";

/** Creates an `AcpServer` whose `handle` validates each response against the schema. */
function createValidatingServer(...args: ConstructorParameters<typeof AcpServer>) {
  const server = new AcpServer(...args);
  const handleMessage = server.handle.bind(server);
  server.handle = async (message) => {
    const response = await handleMessage(message);
    if (response) expect(findSchemaViolation(response, message.method)).toBeUndefined();
    return response;
  };
  return server;
}

/** Serves `run` on stdio and creates a session with a raw client. */
async function startRawSession(run = echoAgent, options = {}) {
  const runtime = await openRuntime(run);
  const stdio = startStdioServer(runtime, options);
  const client = createRawStdioClient(stdio);
  client.send(INITIALIZE_REQUEST);
  return { ...stdio, runtime, client, id: await client.newSession() };
}

test("handle resolves to each response, and sink receives every other message", async () => {
  const server = createValidatingServer(
    await openRuntime(async (_, ctx) => String(await ctx.approve("a", { title: "A" }))),
  );
  const sinkMessages = [];
  server.sink = (message) => {
    sinkMessages.push(message);
    const result = { outcome: { outcome: "selected", optionId: "allow" } };
    if ("id" in message) void server.handle({ jsonrpc: "2.0", id: message.id, result });
  };
  expect(await server.handle(createRequest(1, "session/new", NEW_SESSION_PARAMS))).toMatchObject({
    error: { code: -32600 },
  });
  expect(await server.handle([INITIALIZE_REQUEST])).toMatchObject({ id: null, error: { code: -32600 } });
  expect(await server.handle({ jsonrpc: "2.0", method: "session/cancel", params: 7 })).toBeUndefined();
  await server.handle(INITIALIZE_REQUEST);
  const { sessionId } = (await server.handle(createRequest(2, "session/new", NEW_SESSION_PARAMS))).result;
  const response = await server.handle(createRequest("p", "session/prompt", createPromptParams(sessionId, "go")));
  expect(response).toEqual({ jsonrpc: "2.0", id: "p", result: { stopReason: "end_turn" } });
  expect(sinkMessages.filter((message) => findSchemaViolation(message))).toEqual([]);
  expect(sinkMessages.some(({ params }) => params.update?.content?.text === "true")).toBe(true);
  await server.close();
});

test("initialize returns version 1 for any valid version, can be repeated, and omits invalid info fields", async () => {
  const runtime = await openRuntime(agent({ name: "a", version: "1.2.3", run: echoAgent }));
  const server = createValidatingServer(runtime, { info: { name: 7, title: "T", unknownKey: 1, _meta: [] } as never });
  const sendInitialize = (params) => server.handle(createRequest(1, "initialize", params));
  expect(await sendInitialize({ protocolVersion: "1" })).toMatchObject({ error: { code: -32602 } });
  expect(await sendInitialize({ protocolVersion: 65535, clientCapabilities: 3 })).toMatchObject({
    result: { protocolVersion: 1 },
  });
  expect((await sendInitialize({ protocolVersion: 1 })).result.agentInfo).toEqual({
    name: "a",
    version: "1.2.3",
    title: "T",
  });
});

test("a disabled capability is not advertised, and its method is not found", async () => {
  const server = createValidatingServer(await openRuntime(echoAgent));
  server.capabilities.loadSession = false;
  expect((await server.handle(INITIALIZE_REQUEST)).result.agentCapabilities.loadSession).toBe(false);
  expect(
    await server.handle(createRequest(1, "session/load", { ...NEW_SESSION_PARAMS, sessionId: "a" })),
  ).toMatchObject({
    error: { code: -32601 },
  });
});

test("the constructor rejects a limit that is NaN", async () => {
  const runtime = await openRuntime(echoAgent);
  expect(() => new AcpServer(runtime, { maxPrompts: Number.NaN })).toThrow(/maxPrompts.*got NaN/);
});

test("an unknown session and a thread that was not created over ACP are both not found", async () => {
  const { client, runtime } = await startRawSession();
  const { threadId } = await runtime.thread().send("hi");
  for (const sessionId of ["unknown", "", threadId]) {
    for (const method of ["session/load", "session/resume", "session/set_title"]) {
      expect((await client.request(method, { ...NEW_SESSION_PARAMS, sessionId, title: "t" })).error.code).toBe(-32002);
    }
    expect((await client.request("session/delete", { sessionId })).result).toEqual({});
  }
  expect(await runtime.thread({ id: threadId }).details()).toBeDefined();
});

test("after EOF, a turn can finish within the grace period, and is cancelled when it expires", async () => {
  const gate = createGate();
  const run = ({ text }, ctx) => (text === "short" ? gate : rejectOnAbort(ctx.signal));
  const { client, id, stdin, server, runPromise } = await startRawSession(run, { eofGraceMs: 60_000 });
  client.send(createRequest("short", "session/prompt", createPromptParams(id, "short")));
  client.send(createRequest("long", "session/prompt", createPromptParams(await client.newSession(), "long")));
  await new Promise((resolve) => stdin.on("end", resolve).end());
  gate.release();
  expect([(await client.waitForResponse("short")).result.stopReason, server.running]).toEqual(["end_turn", true]);
  await server.close({ graceMs: 0 });
  await runPromise;
  expect([(await client.waitForResponse("long")).result.stopReason, server.running]).toEqual(["cancelled", false]);
});

test("pipelined requests followed immediately by EOF all get responses", async () => {
  const { runtime, server, runPromise, id } = await startRawSession();
  server.stop();
  await runPromise;
  const stdio = startStdioServer(runtime, { eofGraceMs: 60_000 });
  const client = createRawStdioClient(stdio);
  const requests = [
    INITIALIZE_REQUEST,
    createRequest(1, "session/resume", { ...NEW_SESSION_PARAMS, sessionId: id }),
    createRequest(2, "session/prompt", createPromptParams(id, "hi")),
  ];
  requests.forEach(client.recordRequest);
  stdio.stdin.end(`\uFEFF${requests.map((message) => JSON.stringify(message)).join("\r\n\r\n")}`);
  await stdio.runPromise;
  expect([(await client.waitForResponse(2)).result, client.getText(), client.received.length]).toEqual([
    { stopReason: "end_turn" },
    "hi",
    5,
  ]);
});

test("run rejects while it is active, and the server accepts a new connection afterwards", async () => {
  const { server, runPromise } = await startRawSession();
  await expect(server.run(new PassThrough(), new PassThrough())).rejects.toMatchObject({ code: "busy" });
  server.stop();
  await runPromise;
  expect(await server.handle(INITIALIZE_REQUEST)).toMatchObject({ result: { protocolVersion: 1 } });
});

test("close waits up to graceMs for an in-flight turn", async () => {
  const gate = createGate();
  const { client, id, server } = await startRawSession(() => gate);
  client.send(createRequest("p", "session/prompt", createPromptParams(id, "go")));
  await waitUntil(() => client.received.some(({ method }) => method));
  const closePromise = server.close({ graceMs: Infinity });
  setImmediate(gate.release);
  await closePromise;
  expect((await client.waitForResponse("p")).result.stopReason).toBe("end_turn");
});

test("a stalled reader does not block the run or grow the buffer, and later receives all output", async () => {
  const chunk = "x".repeat(1000);
  const { client, id, stdout, runtime } = await startRawSession((_, ctx) => Array(5000).fill(chunk).forEach(ctx.say));
  stdout.pause();
  client.send(createRequest("p", "session/prompt", createPromptParams(id, "go")));
  await waitUntil(async () => (await runtime.runs({ status: "completed" })).total && stdout.writableLength);
  expect(stdout.writableLength).toBeLessThan(400_000);
  stdout.resume();
  await client.waitForResponse("p");
  expect(client.getText().length).toBe(5_000_000);
});

test("a destroyed output stream cancels the turn and releases its session", async () => {
  const { client, id, stdout, runPromise, runtime } = await startRawSession();
  client.send(createRequest("p", "session/prompt", createPromptParams(id, "wait")));
  await waitUntil(() => client.getText());
  stdout.destroy();
  await runPromise;
  expect((await runtime.runs()).items).toMatchObject([{ status: "cancelled" }]);
  await expect(runtime.thread({ id }).attach()).resolves.toBeDefined();
});

test("a line over maxPayloadBytes fails only its own request, and the connection stays open", async () => {
  const run = async (_, ctx) => ctx.editor.request("_oversized").catch(({ message }) => message);
  const { client, id } = await startRawSession(run, { maxPayloadBytes: 1000 });
  const oversizedText = "x".repeat(1000);
  expect((await client.request("session/prompt", createPromptParams(id, oversizedText))).error.message).toMatch(
    /limit of 1000 bytes/,
  );
  const turn = client.request("session/prompt", createPromptParams(id, "go"));
  client.send({
    jsonrpc: "2.0",
    id: (await waitUntil(() => client.received.find(({ method }) => method === "_oversized"))).id,
    result: oversizedText,
  });
  await turn;
  expect(client.getText()).toMatch(/limit of 1000 bytes/);
});

test("a connection with a full backlog rejects requests but still handles session/cancel", async () => {
  const gate = createGate();
  const { client, id } = await startRawSession(echoAgent, {
    maxPayloadBytes: 2 ** 19,
    extensions: { _slow: () => gate },
  });
  client.send(createRequest("p", "session/prompt", createPromptParams(id, "wait")));
  await waitUntil(() => client.getText());
  for (const requestId of ["a", "b", "c"])
    client.send(createRequest(requestId, "_slow", { padding: "x".repeat(400_000) }));
  expect((await client.waitForResponse("c")).error).toMatchObject(buildExpectedError("overloaded"));
  client.send({ jsonrpc: "2.0", method: "session/cancel", params: { sessionId: id } });
  expect((await client.waitForResponse("p")).result.stopReason).toBe("cancelled");
  gate.release();
  expect((await client.waitForResponse("b")).result).toEqual({});
});
