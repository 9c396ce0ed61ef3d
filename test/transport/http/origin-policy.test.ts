import { expect, test } from "vitest";
import { createGuardedHandler } from "../../../src/transport/http/index.ts";
import { OriginPolicy } from "../../../src/transport/http/origin-policy.ts";

test("a Host is normalized and must match an entry exactly", () => {
  const policy = new OriginPolicy({ allowHosts: [" Agent.Example ", "https://other.example:8443/"] }, "127.0.0.1");
  const allowed = ["LOCALHOST:1", "[::1]:2", "127.0.0.2", "agent.example.:9", "other.example:8443"];
  const rejected = [
    "",
    "other.example",
    "localhost.example",
    "127.0.0.1.example",
    "a@localhost",
    "localhost/a",
    "192.0.2.1",
  ];
  expect([...allowed, ...rejected].filter((host) => policy.isHostAllowed(host))).toEqual(allowed);
});

test("a wildcard bind allows any IP address as Host, but no unlisted name", () => {
  const policy = new OriginPolicy({}, "0.0.0.0");
  expect(["192.0.2.1:80", "agent.example"].map((host) => policy.isHostAllowed(host))).toEqual([true, false]);
});

test("another port of localhost is a different origin", () => {
  const policy = new OriginPolicy({ allowOrigins: ["HTTPS://App.example:443/"] }, undefined);
  const origins = ["http://localhost:1", "http://localhost:2", "null", "https://app.example"];
  expect(origins.map((origin) => policy.matchOrigin(origin, "localhost:1", false))).toEqual([
    "same-origin",
    undefined,
    undefined,
    "listed",
  ]);
});

test.each([
  [{ allowOrigins: ["*"] }, "GRAPHPORT_TOKENS"],
  [{ allowOrigins: ["app.example"] }, "allowOrigins"],
  [{ allowHosts: ["*.example"] }, "allowHosts"],
  [{ publicUrl: "http://0.0.0.0:1" }, "publicUrl"],
  [{ maxPayloadBytes: Number.NaN }, "maxPayloadBytes"],
])("the options %j throw when the handler is created", (options, expectedText) => {
  expect(() => createGuardedHandler([], options)).toThrow(expectedText);
});
