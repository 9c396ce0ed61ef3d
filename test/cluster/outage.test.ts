import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { cluster } from "../../src/cluster/index.ts";
import { postgresStore } from "../../src/store/postgres/index.ts";
import { connectStore, createCommit } from "../store/contract.ts";
import { connectEditor, createWebSocketClientStream } from "../support/acp-clients.ts";
import { runSql } from "../support/postgres.ts";
import { startPostgres } from "../support/postgres-server.ts";
import { createGate, createRecordingLogger, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { expectTasksCompleted, startLoad, startReplicas } from "./replicas.ts";

test("during a database crash or restart, callers get retryable errors, and every task and turn completes afterwards", async () => {
  const database = await startPostgres();
  onTestFinished(database.remove);
  const { replicas, readEffects } = await startReplicas(database.url);
  const readReadyStatuses = () => Promise.all(replicas.map(async ({ url }) => (await fetch(`${url}/readyz`)).status));
  const load = startLoad(() => replicas.map(({ url }) => url), 10);
  const client = await connectEditor(createWebSocketClientStream(replicas[0].url));
  const sessionId = await client.newSession();
  const stopReasons = [];

  for (const mode of ["immediate", "fast"] as const) {
    await load.waitForMoreTasks(10);
    const textBefore = client.getText(sessionId);
    const turn = client.prompt(sessionId, "10 100");
    await waitUntil(() => client.getText(sessionId) !== textBefore);
    await database.stop(mode);
    const errorCountBefore = load.errors.length;
    await waitUntil(() => load.errors.length >= errorCountBefore + 10);
    expect(await readReadyStatuses()).toEqual([503, 503, 503]);
    await database.start();
    await expect.poll(readReadyStatuses, { timeout: 20_000 }).toEqual([200, 200, 200]);
    stopReasons.push(await turn);
  }
  await load.waitForMoreTasks(10);
  await load.stop();

  expect(stopReasons).toEqual(["end_turn", "end_turn"]);
  for (const error of load.errors) expect(error).toMatchObject({ data: [{ reason: "UNAVAILABLE" }] });
  const acpRunIds = new Set(readEffects().flatMap(({ runId }) => (load.taskIds.includes(runId) ? [] : runId)));
  expect(acpRunIds.size).toBe(stopReasons.length);
  await expectTasksCompleted(database.url, [...load.taskIds, ...acpRunIds], { stepCount: 10, readEffects });
  for (const { stderr } of replicas) expect(stderr).not.toContain(new URL(database.url).password);
});

/** Starts a TCP proxy to the database, which passes client data through `transform`. Returns the proxy's URL. */
async function startProxy(url: string, transform: (data: Buffer, upstream: Socket) => Buffer) {
  const target = new URL(url);
  const port = Number(target.port);
  const server = createServer((downstream) => {
    const upstream = connect(port, target.hostname);
    for (const socket of [downstream, upstream])
      socket.on("error", () => {}).on("close", () => [downstream.destroy(), upstream.destroy()]);
    upstream.pipe(downstream).on("data", (data) => upstream.write(transform(data, upstream)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  target.port = String((server.address() as AddressInfo).port);
  return target.href;
}

/** Starts a proxy that closes the connection instead of forwarding the response to the first query with `marker`. */
function startLossyProxy(url: string, marker: string) {
  let isArmed = true;
  return startProxy(url, (data, upstream) => {
    if (isArmed && data.includes(marker)) {
      isArmed = false;
      upstream
        .unpipe()
        .once("data", () => upstream.destroy())
        .resume();
    }
    return data;
  });
}

test("a run whose commit succeeded but whose response was lost still completes", async () => {
  const database = await startPostgres(["fsync=off"]);
  onTestFinished(database.remove);
  const runtime = await openRuntime(
    (_input, ctx) => ctx.step("work", () => "done"),
    cluster(await startLossyProxy(database.url, "in doubt")),
  );
  await expect(runtime.thread().send("in doubt", { interactive: true })).rejects.toMatchObject({ code: "unavailable" });
  await expect
    .poll(async () => (await runtime.runs()).items, { timeout: 20_000 })
    .toMatchObject([{ status: "completed" }]);
});

test("a pooler that drops the connection's settings is rejected before any table is created", async () => {
  const database = await startPostgres(["fsync=off"]);
  onTestFinished(database.remove);
  const dropSearchPath = (data) =>
    Buffer.from(data.toString("latin1").replace("search_path=", "ignored.one="), "latin1");
  await expect(openRuntime(() => "", cluster(await startProxy(database.url, dropSearchPath)))).rejects.toThrow(
    /without a pooler/,
  );
  expect(await runSql("SELECT relname FROM pg_stat_user_tables", database.url)).toEqual([]);
});

test("a run completes after a period in which the database rejects logins", async () => {
  const database = await startPostgres(["fsync=off"]);
  onTestFinished(database.remove);
  await runSql("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'made-up'", database.url);
  const url = Object.assign(new URL(database.url), { username: "app", password: "made-up" }).href;
  const started = createGate();
  const resultGate = createGate<string>();
  const logger = createRecordingLogger();
  const runAgent = () => {
    started.release();
    return resultGate;
  };
  const runtime = await openRuntime(runAgent, { ...cluster(url), logger });
  const run = await runtime.thread().send("");
  await started;
  await runSql("ALTER ROLE app NOLOGIN", database.url);
  await runSql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'app'", database.url);
  await expect.poll(() => runtime.assertReady().catch(({ cause }) => cause.code), { timeout: 20_000 }).toBe("28000");
  resultGate.release("done");
  await waitUntil(() => logger.lines.some(({ fields }) => fields.threadId === run.threadId));
  await runSql("ALTER ROLE app LOGIN", database.url);
  expect(await run.settled()).toMatchObject({ status: "completed", text: "done" });
});

test("a socket that closes during a migration rejects the connection attempt, and does not crash the process", async () => {
  const database = await startPostgres(["fsync=off"]);
  onTestFinished(database.remove);
  const store = postgresStore(await startLossyProxy(database.url, "CREATE TABLE payloads"));
  await expect(connectStore(store)).rejects.toMatchObject({ code: "unavailable" });
  expect(await (await connectStore(store)).append([createCommit(0)])).toEqual([true]);
});

test("assertWritable rejects while the database is read-only, and recovers", async () => {
  const database = await startPostgres(["fsync=off"]);
  onTestFinished(database.remove);
  const connection = await connectStore(postgresStore(database.url));
  const isWritable = () =>
    connection.assertWritable().then(
      () => true,
      () => false,
    );
  expect(await isWritable()).toBe(true);
  for (const isReadOnly of [true, false]) {
    await runSql(`ALTER SYSTEM SET default_transaction_read_only = ${isReadOnly}`, database.url);
    await runSql("SELECT pg_reload_conf()", database.url);
    await expect.poll(isWritable, { timeout: 20_000 }).toBe(!isReadOnly);
    expect(await connection.listThreads({ limit: 1 })).toEqual([]);
  }
});
