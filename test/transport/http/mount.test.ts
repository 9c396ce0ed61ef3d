import express from "express";
import Fastify from "fastify";
import { expect, onTestFinished, test } from "vitest";
import { createGuardedHandler, tokens } from "../../../src/transport/http/index.ts";
import {
  ALICE_HEADERS,
  ALICE_TOKEN,
  connectWebSocket,
  createEchoRoute,
  requestHttp1,
  startNodeServer,
} from "./fixture.ts";

const authenticate = tokens(`alice:${ALICE_TOKEN}`);
const jsonRequest = { headers: { ...ALICE_HEADERS, "content-type": "application/json" }, body: '{"a":1}' };

async function expectMounted(url) {
  const expected = { principal: "alice", path: "/echo", baseUrl: `${url}/agent`, body: jsonRequest.body };
  expect((await requestHttp1(`${url}/agent/echo`, jsonRequest)).json).toMatchObject(expected);
  expect((await requestHttp1(`${url}/agent`)).status).toBe(401);
  expect((await requestHttp1(`${url}/agents`)).body).toBe("fallback");
}

test("a handler in a node:http server serves requests and upgrades under its prefix until it is closed", async () => {
  const handler = createGuardedHandler([createEchoRoute()], { authenticate, prefix: "/agent/" });
  const { server, url } = await startNodeServer((request, response) =>
    handler.request(request, response, () => response.end("fallback")),
  );
  server.on("upgrade", handler.upgrade);
  await expectMounted(url);
  expect((await connectWebSocket(`${url}/agent/echo`, ALICE_HEADERS)).principal).toBe("alice");
  await handler.close();
  expect((await requestHttp1(`${url}/agent`, jsonRequest)).status).toBe(503);
});

test.each(["json", "raw", "text", "urlencoded"])(
  "a handler in Express reads the body after express.%s()",
  async (parser) => {
    const app = express().use(express[parser](parser === "urlencoded" ? {} : { type: "*/*" }));
    app
      .use("/agent", createGuardedHandler([createEchoRoute()], { authenticate }).request)
      .use((_, response) => response.send("fallback"));
    await expectMounted((await startNodeServer(app)).url);
  },
);

test("a handler in Fastify serves requests from an onRequest hook", async () => {
  const handler = createGuardedHandler([createEchoRoute()], { authenticate, prefix: "/agent" });
  const app = Fastify().post("/agents", async () => "fallback");
  app.addHook("onRequest", (request, reply, done) => handler.request(request.raw, reply.raw, done));
  onTestFinished(() => app.close());
  await expectMounted(await app.listen({ host: "127.0.0.1", port: 0 }));
});

test("without an authenticator, a mounted handler rejects a non-loopback client", async () => {
  const { server, url } = await startNodeServer(createGuardedHandler([createEchoRoute()]).request);
  server.on("connection", (socket) => Object.defineProperty(socket, "remoteAddress", { value: "192.0.2.1" }));
  expect((await requestHttp1(url)).status).toBe(403);
});
