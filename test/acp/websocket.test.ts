import { once } from "node:events";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { tokens } from "../../src/transport/http/index.ts";
import { startRemoteServer } from "../support/acp-clients.ts";
import { openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { echoAgent } from "./fixture.ts";
import { connectRawWebSocket, createPromptParams, createRequest } from "./raw-clients.ts";

async function startConnection(options = {}, agentFunction = echoAgent) {
  const runtime = await openRuntime(agentFunction);
  const server = await startRemoteServer(runtime, options);
  return { runtime, server, client: await connectRawWebSocket(server.url) };
}

test("the upgrade returns a connection id, fragments are reassembled, a binary frame is ignored and a batch is rejected", async () => {
  const { client } = await startConnection();
  const fragmentedRequest = createRequest("fragmented", "session/list");
  const text = JSON.stringify(fragmentedRequest);
  client.recordRequest(fragmentedRequest);
  client.socket.send(Buffer.from(JSON.stringify(createRequest("binary", "session/list"))));
  client.send([createRequest("batch", "session/list")]);
  client.socket.send(text.slice(0, 9), { fin: false });
  client.socket.send(text.slice(9));
  await client.waitForResponse("fragmented");
  expect([client.id.length, client.received.map(({ id }) => id)]).toEqual([36, [0, null, "fragmented"]]);
});

test("a message over maxPayloadBytes closes the socket with code 1009", async () => {
  const { client } = await startConnection({ maxPayloadBytes: 1000 });
  client.send(createRequest(1, "_big", "x".repeat(1000)));
  expect(await client.closed).toBe(1009);
});

test("a client that stalls inside a frame is terminated, and an idle one that answers pings is not", async () => {
  const { client, server } = await startConnection({ timeouts: { acpPingIntervalMs: 400 } });
  const idleClient = await connectRawWebSocket(server.url);
  client.tcpSocket.write(Buffer.from([0x81, 0xfe, 0x10, 0x00, 1, 2, 3, 4, 5]));
  await Promise.all([client.closed, once(idleClient.socket, "ping").then(() => once(idleClient.socket, "ping"))]);
  expect((await idleClient.request("session/list")).result).toBeDefined();
});

test("a client that answers no ping is terminated and no longer counts toward maxConnections", async () => {
  const { url } = await startRemoteServer(await openRuntime(echoAgent), {
    maxConnections: 1,
    timeouts: { acpPingIntervalMs: 500, acpStallMs: 1000 },
  });
  const unresponsiveClient = await connectRawWebSocket(url, { autoPong: false });
  await expect(connectRawWebSocket(url)).rejects.toThrow(/503/);
  await unresponsiveClient.closed;
  expect(await waitUntil(() => connectRawWebSocket(url).catch(() => undefined))).toBeDefined();
});

test("a slow reader gets every chunk", async () => {
  const { client, runtime } = await startConnection({}, (_, ctx) =>
    Array(20_000).fill("x".repeat(1000)).forEach(ctx.say),
  );
  const id = await client.newSession();
  client.socket.pause();
  const turn = client.request("session/prompt", createPromptParams(id, "go"));
  await waitUntil(async () => (await runtime.runs({ status: "completed" })).total);
  client.socket.resume();
  await turn;
  expect(client.getText().length).toBe(20_000_000);
});

test("closing the server cancels the turns in flight, then closes the socket with code 1001", async () => {
  const { client, server } = await startConnection({ eofGraceMs: 60_000 });
  const turn = client.request("session/prompt", createPromptParams(await client.newSession(), "wait"));
  await waitUntil(() => client.getText());
  await server.close();
  expect([(await turn).result.stopReason, await client.closed]).toEqual(["cancelled", 1001]);
});

test("a token offered as a subprotocol authenticates the upgrade and is not echoed", async () => {
  const { url } = await startRemoteServer(await openRuntime(echoAgent), {
    authenticate: tokens("alice:alice-secret-0123456789"),
  });
  const socket = new WebSocket(`${url}/acp`, ["acp", "bearer.alice-secret-0123456789"]);
  await once(socket, "open");
  expect(socket.protocol).toBe("acp");
  socket.terminate();
});
