import { expect, test } from "vitest";
import { tokens } from "../../src/transport/http/index.ts";
import { connectEditor, createHttpClientStream, startRemoteServer } from "../support/acp-clients.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { requestHttp2 } from "../transport/http/fixture.ts";
import { echoAgent } from "./fixture.ts";
import {
  connectRawHttp,
  createPromptParams,
  createRequest,
  INITIALIZE_REQUEST,
  NEW_SESSION_PARAMS,
} from "./raw-clients.ts";

async function startSession(options = {}, agentFunction = echoAgent) {
  const runtime = await openRuntime(agentFunction);
  const { url } = await startRemoteServer(runtime, options);
  const client = await connectRawHttp(url);
  return { runtime, url, client, id: await client.newSession() };
}

const floodingAgent = (_input, ctx) => Array(3000).fill("x".repeat(1000)).forEach(ctx.say);
const isConnectionClosed = async (client: Awaited<ReturnType<typeof connectRawHttp>>) =>
  (await client.sendHttpRequest("POST", client.getIdHeaders(), "{")).status === 404;

test("each kind of invalid request gets its documented HTTP status", async () => {
  const { client, id } = await startSession();
  const { sendHttpRequest, getIdHeaders } = client;
  const createPrompt = (sessionId) => createRequest(9, "session/prompt", createPromptParams(sessionId, "hi"));
  const cases = [
    [405, sendHttpRequest("PUT", getIdHeaders())],
    [415, sendHttpRequest("POST", { ...getIdHeaders(), "content-type": "text/plain" }, "{}")],
    [406, sendHttpRequest("GET", { ...getIdHeaders(), accept: "*/*" })],
    [501, sendHttpRequest("POST", getIdHeaders(id), [createPrompt(id)])],
    [400, sendHttpRequest("POST", getIdHeaders(), "{oops")],
    [400, sendHttpRequest("POST", {}, createPrompt(id))],
    [400, sendHttpRequest("POST", getIdHeaders(), createPrompt(id))],
    [400, sendHttpRequest("POST", getIdHeaders("other"), createPrompt(id))],
    [
      400,
      sendHttpRequest(
        "POST",
        getIdHeaders("other"),
        createRequest(9, "session/resume", { ...NEW_SESSION_PARAMS, sessionId: id }),
      ),
    ],
    [400, sendHttpRequest("GET")],
    [400, sendHttpRequest("DELETE")],
    [404, sendHttpRequest("POST", { "acp-connection-id": "nope" }, createPrompt(id))],
    [404, sendHttpRequest("POST", getIdHeaders("nope"), createPrompt("nope"))],
    [404, sendHttpRequest("GET", getIdHeaders("nope"))],
    [202, sendHttpRequest("POST", getIdHeaders(), { jsonrpc: "2.0", id: 1, result: {} })],
  ] as const;
  const statuses = await Promise.all(cases.map(async ([, response]) => (await response).status));
  expect(statuses).toEqual(cases.map(([status]) => status));
  expect((await sendHttpRequest("DELETE", getIdHeaders())).status).toBe(202);
  expect([await client.connectionStream.ended, await isConnectionClosed(client)]).toEqual(["cleanly", true]);
});

test("a failed initialize over HTTP/2 still returns an Acp-Connection-Id", async () => {
  const { url } = await startSession();
  const body = JSON.stringify({ ...INITIALIZE_REQUEST, params: {} });
  const { headers, json } = await requestHttp2(`${url}/acp`, { headers: { "content-type": "application/json" }, body });
  expect([typeof headers["acp-connection-id"], json.error.code]).toEqual(["string", -32602]);
});

test("a session's messages are queued until its stream opens, and do not use the connection stream", async () => {
  const { client, id, runtime } = await startSession({}, floodingAgent);
  const turn = client.request("session/prompt", createPromptParams(id, "go"));
  await waitUntil(async () => (await runtime.runs({ status: "completed" })).total);
  const stream = await client.openStream(id);
  expect(await turn).toBe(stream.events.at(-1));
  expect([client.getText().length, client.connectionStream.events.length]).toEqual([3_000_000, 1]);
});

test("a second stream replaces the first in the middle of a turn", async () => {
  const gate = createGate<string>();
  const { client, id } = await startSession({}, (_input, ctx) => {
    ctx.say("a");
    return gate;
  });
  const first = await client.openStream(id);
  const turn = client.request("session/prompt", createPromptParams(id, "go"));
  await waitUntil(() => client.getText());
  const second = await client.openStream(id);
  gate.release("ab");
  await turn;
  expect([await first.ended, second.events.length, client.getText()]).toEqual(["cleanly", 2, "ab"]);
});

test("without a session stream, a load and the error for an unknown session use the connection stream", async () => {
  const { url, client, id } = await startSession();
  await client.openStream(id);
  await client.request("session/prompt", createPromptParams(id, "one"));
  await client.sendHttpRequest("DELETE", client.getIdHeaders());
  const secondClient = await connectRawHttp(url);
  await secondClient.sendHttpRequest(
    "POST",
    secondClient.getIdHeaders(),
    createRequest("x", "session/load", { ...NEW_SESSION_PARAMS, sessionId: "nope" }),
  );
  expect((await secondClient.waitForResponse("x")).error.code).toBe(-32002);
  await secondClient.request("session/load", { ...NEW_SESSION_PARAMS, sessionId: id });
  await secondClient.request("session/prompt", createPromptParams(id, "two"));
  expect(secondClient.getText()).toBe("oneonetwo");
});

test("another connection cannot prompt a session or receive its messages, and another principal gets 404", async () => {
  const authenticate = tokens("alice:alice-secret-0123456789,bob:bob-secret-0123456789");
  const { url } = await startRemoteServer(await openRuntime(echoAgent), { authenticate });
  const connectAs = (name) => connectRawHttp(url, { headers: { authorization: `Bearer ${name}-secret-0123456789` } });
  const owner = await connectAs("alice");
  const other = await connectAs("alice");
  const bob = await connectAs("bob");
  const id = await owner.newSession();
  const statuses = await Promise.all([owner, other, bob].map(async (client) => (await client.openStream(id)).status));
  expect(statuses).toEqual([200, 200, 404]);
  expect((await other.send(createRequest(9, "session/prompt", createPromptParams(id, "hi")))).status).toBe(404);
  expect((await bob.sendHttpRequest("DELETE", owner.getIdHeaders())).status).toBe(404);
  await owner.request("session/prompt", createPromptParams(id, "private"));
  expect((await bob.request("session/resume", { ...NEW_SESSION_PARAMS, sessionId: id })).error.code).toBe(-32002);
  expect((await bob.request("session/list")).result.sessions).toEqual([]);
  expect(other.received).toEqual([]);
});

test("closing or deleting a session that does not exist gets error -32002", async () => {
  const { client, id } = await startSession();
  await client.openStream(id);
  const getErrorCode = async (method, sessionId) => (await client.request(method, { sessionId })).error?.code;
  expect([await getErrorCode("session/close", id), await getErrorCode("session/close", id)]).toEqual([
    undefined,
    -32002,
  ]);
  expect([await getErrorCode("session/delete", id), await getErrorCode("session/delete", id)]).toEqual([
    undefined,
    -32002,
  ]);
  expect(await getErrorCode("session/delete", "unknown")).toBe(-32002);
});

test("a DELETE cancels turns immediately, regardless of eofGraceMs", async () => {
  const { client, id } = await startSession({ eofGraceMs: 60_000 });
  await client.openStream(id);
  const turn = client.request("session/prompt", createPromptParams(id, "wait"));
  await waitUntil(() => client.getText());
  await client.sendHttpRequest("DELETE", client.getIdHeaders());
  expect((await turn).result.stopReason).toBe("cancelled");
});

test("a connection without its stream is closed after acpReconnectMs, and its session is released", async () => {
  const { runtime, client, id } = await startSession({ timeouts: { acpReconnectMs: 1000 } });
  client.connectionStream.abort();
  await waitUntil(() =>
    runtime
      .thread({ id })
      .attach()
      .catch(() => false),
  );
  expect(await isConnectionClosed(client)).toBe(true);
});

test("a new connection can resume a disconnected connection's session before acpReconnectMs", async () => {
  const { url, client, id } = await startSession({ timeouts: { acpReconnectMs: 600_000 } });
  const other = await connectRawHttp(url);
  client.connectionStream.abort();
  await waitUntil(async () => (await other.request("session/resume", { ...NEW_SESSION_PARAMS, sessionId: id })).result);
  expect(await isConnectionClosed(client)).toBe(true);
});

test("a connection whose full queue has no stream is closed after acpStallMs", async () => {
  const { client, id } = await startSession({ timeouts: { acpStallMs: 50 } }, floodingAgent);
  await client.send(createRequest(9, "session/prompt", createPromptParams(id, "go")));
  expect([await client.connectionStream.ended, await isConnectionClosed(client)]).toEqual(["cleanly", true]);
});

test("exceeding the pending request limit or maxConnections gets 503 with Retry-After", async () => {
  const gate = createGate();
  const { client } = await startSession({
    maxConnections: 1,
    maxPayloadBytes: 2 ** 19,
    extensions: { _slow: () => gate },
  });
  const sendSlowRequest = () => client.send(createRequest(9, "_slow", { pad: "x".repeat(400_000) }));
  const responses = [
    await sendSlowRequest(),
    await sendSlowRequest(),
    await sendSlowRequest(),
    await client.sendHttpRequest("POST", {}, INITIALIZE_REQUEST),
  ];
  const outcomes = responses.map(({ status, headers }) => `${status} ${headers.get("retry-after")}`);
  expect(outcomes).toEqual(["202 null", "202 null", "503 1", "503 1"]);
  gate.release();
});

test("at maxStreams the least recently used idle stream is evicted, and the official client reopens it", async () => {
  const { url } = await startRemoteServer(await openRuntime(echoAgent), { maxStreams: 3 });
  const client = await connectEditor(createHttpClientStream(url));
  const busyId = await client.newSession();
  const turn = client.prompt(busyId, "wait");
  await waitUntil(() => client.getText(busyId));
  const ids = [];
  for (let count = 0; count < 5; count++) {
    const id = await client.newSession();
    ids.push(id);
    await client.prompt(id, "a");
  }
  expect(await client.prompt(ids[0], "b")).toBe("end_turn");
  await client.cancel(busyId);
  expect(await turn).toBe("cancelled");
});

test("the stream of a closed session ends after acpStreamIdleMs", async () => {
  const { client, id } = await startSession({ timeouts: { acpStreamIdleMs: 50 } });
  const stream = await client.openStream(id);
  await client.request("session/close", { sessionId: id });
  expect(await stream.ended).toBe("cleanly");
  expect((await client.request("session/prompt", createPromptParams(id, "hi"))).error.code).toBe(-32002);
});
