import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { get } from "node:https";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { listen, type RequestContext } from "../../../src/transport/http/index.ts";
import {
  connectHttp2,
  connectTcp,
  createCatchAllRoute,
  formatRequestHead,
  HTTP_VERSIONS,
  requestHttp1,
  startServer,
} from "./fixture.ts";

const waitForText = (client, pattern) => vi.waitFor(() => expect(client.received).toMatch(pattern), 10_000);

describe.each(HTTP_VERSIONS)("over %s", (_version, sendRequest) => {
  test("a body must be uncompressed UTF-8, may have a BOM, and is limited without a Content-Length", async () => {
    const { url } = await startServer({ maxPayloadBytes: 1 << 20 });
    const body = "€".repeat(200_000);
    expect((await sendRequest(url, { body: `\uFEFF${body}` })).json.body).toBe(body);
    expect((await sendRequest(url, { body: Buffer.from([0xff]) })).status).toBe(400);
    expect((await sendRequest(url, { body: "x", headers: { "content-encoding": "gzip" } })).status).toBe(415);
    const headers = sendRequest === requestHttp1 ? { "transfer-encoding": "chunked" } : {};
    expect((await sendRequest(url, { body: body + body, headers })).status).toBe(413);
  });

  test("close() waits for a request in flight, then stops listening", async () => {
    const pendingContexts: RequestContext[] = [];
    const server = await startServer(
      { timeouts: { closeMs: 30_000 } },
      createCatchAllRoute((context) => {
        pendingContexts.push(context);
      }),
    );
    const response = sendRequest(server.url);
    await vi.waitFor(() => expect(pendingContexts).toHaveLength(1), 10_000);
    const closed = server.close();
    await yieldToEventLoop();
    pendingContexts[0].sendResponse(200, "1");
    expect((await response).body).toBe("1");
    await closed;
    await expect(requestHttp1(server.url)).rejects.toThrow();
  });

  test("a route's Vary header is appended to the guard's", async () => {
    const origin = "https://app.example";
    const { url } = await startServer(
      { allowOrigins: [origin] },
      createCatchAllRoute((context) => context.sendResponse(200, "1", { vary: "A" })),
    );
    expect((await sendRequest(url, { headers: { origin } })).headers.vary).toBe("Origin, A");
  });
});

test("a TLS listener serves HTTP/1.1 and HTTP/2, and rejects an invalid certificate", async () => {
  const args = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout -";
  const pem = execFileSync("openssl", args.split(" "), { stdio: "pipe" });
  const { url } = await startServer({ tls: { cert: pem, key: pem } });
  const [http1Response] = await once(get(url, { ca: pem }), "response");
  const [http2Headers] = await once(connectHttp2(url, { ca: pem }).request({ ":path": "/" }), "response");
  expect([http1Response.resume().statusCode, http2Headers[":status"]]).toEqual([200, 200]);
  await expect(startServer({ tls: { cert: "no", key: "no" } })).rejects.toThrow("TLS certificate");
});

test("an `Upgrade: h2c` header is ignored on consecutive requests of one connection", async () => {
  const requestHead = formatRequestHead(
    "POST /",
    "Connection: Upgrade, HTTP2-Settings",
    "Upgrade: h2c",
    "Content-Length: 3",
  );
  const client = connectTcp((await startServer()).port, `${requestHead}one`);
  await waitForText(client, '"body":"one"');
  client.socket.write(`${requestHead}two`);
  await waitForText(client, '"body":"two"');
});

test("100 Continue is sent only after the guard has accepted the request", async () => {
  const { port } = await startServer({ maxPayloadBytes: 4 });
  const [smallClient, largeClient] = [2, 5].map((size) =>
    connectTcp(port, formatRequestHead("POST /", "Expect: 100-continue", `Content-Length: ${size}`)),
  );
  await waitForText(largeClient, /^HTTP\/1.1 413/);
  await waitForText(smallClient, /^HTTP\/1.1 100/);
  smallClient.socket.write("hi");
  await waitForText(smallClient, '"body":"hi"');
});

test("headersMs, requestMs and idleMs close stalled and idle connections", async () => {
  const { port, url } = await startServer({ timeouts: { headersMs: 100, requestMs: 200, idleMs: 100 } });
  const tcpClients = [
    "",
    "P",
    "GET / HT",
    formatRequestHead("POST /", "Content-Length: 9"),
    formatRequestHead("GET /"),
  ].map((initialData) => connectTcp(port, initialData));
  const http2Session = connectHttp2(url);
  http2Session
    .request({ ":path": "/", ":method": "POST" })
    .on("error", () => {})
    .resume();
  await vi.waitFor(
    () =>
      expect([http2Session, ...tcpClients.map(({ socket }) => socket)].filter((client) => !client.destroyed)).toEqual(
        [],
      ),
    20_000,
  );
});

test("listen() rejects with a message that names a port in use", async () => {
  const { port } = await startServer();
  await expect(listen([], { port })).rejects.toThrow(`Port ${port} on 127.0.0.1 is in use. Choose another port.`);
});

test("publicUrl is allowed and used as baseUrl, whether or not the proxy strips its path", async () => {
  const { url } = await startServer({ publicUrl: "https://Agent.example:8443/a/", allowAnonymous: true });
  const headers = { host: "agent.example:8443", origin: "https://agent.example:8443" };
  for (const path of ["/echo", "/a/echo"]) {
    expect((await requestHttp1(url + path, { headers })).json).toMatchObject({
      path: "/echo",
      baseUrl: "https://agent.example:8443/a",
    });
  }
});
