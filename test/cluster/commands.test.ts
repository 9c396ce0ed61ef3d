import { expect, test } from "vitest";
import { NON_BLOCKING } from "../a2a/fixture.ts";
import { createA2ARpcClient, getTaskState } from "../support/a2a-wire.ts";
import { connectEditor, createHttpClientStream, createWebSocketClientStream } from "../support/acp-clients.ts";
import { runCli, spawnCli } from "../support/cli.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { waitUntil } from "../support/wait-until.ts";
import { AGENT_PATH, startReplicas } from "./replicas.ts";

test("`worker` executes the tasks of `serve --no-worker`, continues their traces, and flushes spans on exit", async () => {
  const { url } = createEmptyDatabase();
  const { startReplica, cwd, readEffects } = await startReplicas(url, 0);
  const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
  const headers = { "a2a-version": "1.0", traceparent: `00-${traceId}-00f067aa0ba902b7-01` };
  const rpc = createA2ARpcClient((await startReplica("--no-worker")).url, headers);
  const { id } = await rpc.send("2 0", {}, NON_BLOCKING);
  const NODE_OPTIONS = `--import ${new URL("telemetry.mjs", import.meta.url)}`;
  const worker = spawnCli(["worker", AGENT_PATH], { cwd, env: { GRAPHPORT_STORE: url, NODE_OPTIONS } });
  await waitUntil(async () => getTaskState(await rpc.get(id)) === "completed");
  expect(readEffects().map(({ pid }) => pid)).toEqual([worker.child.pid, worker.child.pid]);
  expect(await worker.stop("SIGTERM")).toBe(0);
  expect(worker.stdout).toContain(`${traceId} node run\n${traceId} invoke_agent steps-agent\n`);
});

test.each([[["worker"]], [["serve", "--no-worker", "--store", "memory"]]])(
  "%j requires a PostgreSQL store",
  async (args) => {
    expect(await runCli(args)).toMatchObject({ status: 1, stderr: expect.stringContaining("postgres://") });
  },
);

test("ACP turns execute on the connected replica, and another can load the session only after that replica dies", async () => {
  const { replicas, readEffects } = await startReplicas(createEmptyDatabase().url, 2);
  const firstClient = await connectEditor(createWebSocketClientStream(replicas[0].url));
  const secondClient = await connectEditor(createHttpClientStream(replicas[1].url));
  const sessionId = await firstClient.newSession();
  await firstClient.prompt(sessionId, "2 0");
  await expect(secondClient.load(sessionId)).rejects.toThrow(/open elsewhere/);
  await replicas[0].stop("SIGKILL");
  await waitUntil(() => secondClient.load(sessionId).catch(() => undefined));
  await secondClient.prompt(sessionId, "1 0");
  expect(secondClient.getText(sessionId)).toBe("0 1 0 ");
  expect(readEffects().map(({ pid }) => pid)).toEqual([0, 0, 1].map((index) => replicas[index].child.pid));

  const fetchAffinityCookie = async () => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: { protocolVersion: 1 } });
    const init = { method: "POST", headers: { "content-type": "application/json" }, body };
    return (await fetch(`${replicas[1].url}/acp`, init)).headers.get("set-cookie");
  };
  expect(await fetchAffinityCookie()).toMatch(/^graphport_replica=[\w-]+; HttpOnly/);
  expect(await fetchAffinityCookie()).toBe(await fetchAffinityCookie());
});

test.each([
  ["127.0.0.1", 200],
  ["0.0.0.0", 401],
])("`worker --host %s` without an authenticator serves its probes, and /metrics with %i", async (host, status) => {
  const { url } = createEmptyDatabase();
  const { cwd } = await startReplicas(url, 0);
  const worker = spawnCli(["worker", AGENT_PATH, "--port", "0", "--host", host], {
    cwd,
    env: { GRAPHPORT_STORE: url },
  });
  const [baseUrl] = await waitUntil(() => /http:\S+/.exec(worker.stdout));
  const getStatus = async (path) => (await fetch(baseUrl + path)).status;
  expect([await getStatus("/healthz"), await getStatus("/readyz"), await getStatus("/metrics")]).toEqual([
    200,
    200,
    status,
  ]);
  expect(await worker.stop("SIGTERM")).toBe(0);
});
