import { once } from "node:events";
import { rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { agent, memoryStore } from "../../src/index.ts";
import { type ServeOptions, serve } from "../../src/server/index.ts";
import { runTsc, writeTypeScriptProject } from "../support/tsc.ts";
import { connectTcp } from "./http/fixture.ts";

function serveEchoAgent(timeouts: ServeOptions["timeouts"]) {
  return serve(agent({ name: "echo", run: (input) => input.text }), {
    store: memoryStore(),
    inspector: false,
    timeouts,
  });
}

test("serve() applies both the listener's keys and the ACP keys of `timeouts`", async () => {
  // With the defaults, the ping would take 10 s and the disconnect 20 s.
  const server = await serveEchoAgent({ headersMs: 1000, acpPingIntervalMs: 50 });
  onTestFinished(() => server.close());
  const webSocket = new WebSocket(`${server.url}/acp`);
  onTestFinished(() => webSocket.terminate());
  const { socket } = connectTcp(server.port);
  const signal = AbortSignal.timeout(9000);
  await once(webSocket, "ping", { signal });
  await expect.poll(() => socket.destroyed, { timeout: 9000 }).toBe(true);
});

test("serve() rejects an invalid ACP timeout with an error that names the key", async () => {
  await expect(serveEchoAgent({ acpStallMs: Number.NaN })).rejects.toThrow("acpStallMs");
});

test("`timeouts` is the only option in which the types accept a timeout", () => {
  const prelude = `
    import type { Agent, Runtime } from "graphport";
    import { acpHandler, serveAcp } from "graphport/acp/remote";
    import { serve } from "graphport/serve";
    declare const agent: Agent;
    declare const runtime: Runtime;
    const removedOption = { path: "/acp", patience: { stallMs: 1 } };`;
  const validCalls = [
    "serve(agent, { timeouts: { idleMs: 1, acpReconnectMs: 1, acpStreamIdleMs: 1 } })",
    "serveAcp(runtime, { timeouts: { idleMs: 1, acpPingIntervalMs: 1 } })",
    "acpHandler(runtime, { timeouts: { acpStallMs: 1 } })",
  ];
  const invalidCalls = [
    "serve(agent, { acp: removedOption })",
    "serveAcp(runtime, removedOption)",
    "acpHandler(runtime, removedOption)",
    "serve(agent, { acp: { timeouts: { acpStallMs: 1 } } })",
    "serve(agent, { timeouts: { stallMs: 1 } })",
    "acpHandler(runtime, { timeouts: { idleMs: 1 } })",
  ];
  const lines = [prelude, ...validCalls, ...invalidCalls.map((call) => `// @ts-expect-error\n${call}`)];
  const directory = writeTypeScriptProject({ "program.ts": lines.join("\n") });
  onTestFinished(() => rmSync(directory, { recursive: true }));
  expect(runTsc(directory).diagnostics).toEqual([]);
});
