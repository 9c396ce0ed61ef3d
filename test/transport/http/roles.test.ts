import { describe, expect, test } from "vitest";
import { agent, memoryStore, Runtime } from "../../../src/index.ts";
import { a2aHandler, serveA2A } from "../../../src/protocols/a2a/index.ts";
import { acpHandler, serveAcp } from "../../../src/protocols/acp/remote/index.ts";
import { serve } from "../../../src/server/index.ts";
import {
  connectWebSocket,
  createCatchAllRoute,
  createEchoRoute,
  createRecordingLogger,
  requestHttp1,
  startServer,
} from "./fixture.ts";

const rolesRoute = createCatchAllRoute((context) =>
  context.sendResponse(200, JSON.stringify([context.principal, context.roles])),
);

describe("a route that requires a role", () => {
  test.each([
    [{ principal: "carol", roles: ["lead", "operator"] }, 200],
    [{ principal: "carol", roles: "all" }, 200],
    [{ principal: "carol", roles: ["all", "Operator"] }, 403],
    [{ principal: "carol" }, 403],
    ["local", 403],
    [{ principal: "carol", roles: "not-operator" }, 500],
    [{ principal: "", roles: "all" }, 401],
    [{ roles: ["operator"] }, 401],
  ])("responds to the identity %j with %i", async (identity, expectedStatus) => {
    for (const authenticate of [() => identity, async () => identity]) {
      const route = { ...createEchoRoute(), requiredRole: "operator" };
      const { url } = await startServer({ authenticate, logger: createRecordingLogger() }, route);
      expect((await requestHttp1(url)).status).toBe(expectedStatus);
      if (expectedStatus !== 200) await expect(connectWebSocket(url)).rejects.toThrow(String(expectedStatus));
    }
  });
});

describe("without an authenticator", () => {
  test.each([
    [{}, {}, "all"],
    [{ allowHosts: ["localhost:8080", "[::1]"] }, {}, "all"],
    [{ allowOrigins: ["http://localhost:3000"] }, { origin: "http://localhost:3000" }, "all"],
    [{ allowOrigins: ["https://app.example"] }, {}, "all"],
    [{}, { "x-forwarded-for": "::ffff:127.0.0.1, ::1", forwarded: 'for="[::1]:4711";proto=http' }, "all"],
    [{ allowOrigins: ["https://app.example"] }, { origin: "https://app.example" }, []],
    [{ allowHosts: ["agent.example"] }, { host: "agent.example" }, []],
    [{ allowHosts: ["agent.example"] }, { host: "localhost" }, []],
    [{ allowAnonymous: true }, {}, []],
    [{ allowAnonymous: true, publicUrl: "https://agent.example" }, { "x-forwarded-for": "192.0.2.1" }, []],
    [{ allowAnonymous: true, allowOrigins: ["*"] }, { origin: "https://app.example" }, []],
  ])("the options %j and the headers %j give `local` the roles %j", async (options, headers, expectedRoles) => {
    const { url } = await startServer(options, rolesRoute);
    expect((await requestHttp1(url, { headers })).json).toEqual(["local", expectedRoles]);
  });

  test.each([
    { "x-forwarded-for": "192.0.2.1" },
    { "x-forwarded-for": "127.0.0.1, 192.0.2.1" },
    { "x-real-ip": "2001:db8::1" },
    { forwarded: "for=127.0.0.1, proto=https;For=192.0.2.1" },
    { forwarded: "for=unknown" },
  ])("a request that a proxy forwards with %j gets 403", async (headers) => {
    const { url } = await startServer({ allowHosts: ["agent.example"] });
    expect(await requestHttp1(url, { headers })).toMatchObject({
      status: 403,
      body: expect.stringContaining("allowAnonymous"),
    });
    await expect(connectWebSocket(url, headers)).rejects.toThrow("403");
  });

  test("every entry point rejects publicUrl", async () => {
    const echoAgent = agent({ name: "echo", run: ({ text }) => text });
    const options = { publicUrl: "https://agent.example" };
    const expectedError = { code: "not_allowed", message: expect.stringMatching(/^publicUrl .*allowAnonymous/) };
    await using runtime = await Runtime.open(echoAgent, { store: memoryStore() });
    for (const start of [serveA2A, serveAcp, a2aHandler, acpHandler]) {
      await expect(Promise.try(() => start(runtime, options))).rejects.toMatchObject(expectedError);
    }
    await expect(serve(echoAgent, { ...options, store: memoryStore() })).rejects.toMatchObject(expectedError);
  });
});

test.each([
  [{ allowAnonymous: "false" }, "must be a boolean"],
  [{ allowAnonymous: true, authenticate: () => "alice" }, "cannot be used with an authenticator"],
])("the options %j are rejected", async (options, expectedMessage) => {
  await expect(startServer(options)).rejects.toThrow(expectedMessage);
});
