import { expect, test } from "vitest";
import { z } from "zod";
import { agent, GraphportError, memoryStore, remoteAgent } from "../../src/index.ts";
import { serveA2A } from "../../src/protocols/a2a/index.ts";
import { tokens } from "../../src/server/index.ts";
import { startA2AServer } from "../a2a/fixture.ts";
import { createCrashableStore } from "../support/fault-injection.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { callOnce, createCaller, finishCall, startCall } from "./fixtures.ts";

const TOKEN = "caller-secret-0123456789";

const serveFunction = (run, options?) => startA2AServer(agent({ name: "remote", run }), options);
const listStatuses = async (runtime) => (await runtime.runs({ allPrincipals: true })).items.map(({ status }) => status);

const PARTS = [
  { type: "text", text: "Hello" },
  { type: "data", data: [1, null] },
  { type: "file", base64: "AAAA", name: "a.bin", mediaType: "application/octet-stream" },
];

test.each([
  ["text", ({ text }) => text],
  ["an artifact", ({ parts }, ctx) => ctx.artifact({ name: "echo", parts }) ?? "Done."],
  ["a direct reply", ({ parts }, ctx) => ctx.reply(parts)],
  ["an artifact and a direct reply", ({ parts }, ctx) => ctx.artifact({ parts }) ?? ctx.reply("Done.")],
  ["nothing", () => {}],
])("an agent that returns %s gives the same reply remotely as locally", async (_name, run) => {
  const { url, runtime } = await serveFunction(run);
  const localReply = await callOnce(runtime.agent, { parts: PARTS });
  expect(localReply).toHaveProperty("artifacts");
  expect(await callOnce(remoteAgent(url), { parts: PARTS })).toEqual(localReply);
});

test("a failure keeps its code and whether it is retryable", async () => {
  const { url } = await serveFunction(() => Promise.reject(new GraphportError("unavailable", "No database.")));
  expect(await callOnce(remoteAgent(url))).toEqual({
    code: "unavailable",
    message: expect.stringContaining("No database."),
    retryable: true,
  });
});

test("several questions keep their details, and stay open while the task works on the first answer", async () => {
  const gate = createGate();
  const { url } = await serveFunction(async (_input, ctx) => {
    const approve = async () => {
      const isApproved = await ctx.approve("go", {
        title: "Go?",
        kind: "edit",
        input: { a: 1 },
        locations: [{ path: "/a" }],
      });
      await ctx.step("work", () => gate);
      return isApproved;
    };
    const askCount = ctx.ask("count", { prompt: "How many?", schema: z.number(), payload: { max: 9 } });
    return JSON.stringify(await Promise.all([approve(), askCount, ctx.ask("name", { prompt: "Name?" })]));
  });
  const { run, runtime } = await startCall(remoteAgent(url));
  const questions = Object.fromEntries((await run.settled()).questions.map((question) => [question.key, question]));
  expect(questions.go.payload).toEqual({ kind: "edit", input: { a: 1 } });
  expect(questions.count).toMatchObject({ schema: { type: "number" }, payload: { max: 9 } });
  await run.answer(questions.go.id, true);
  await runtime.processDueWork();
  await run.answer(questions.name.id, "42");
  await runtime.processDueWork();
  await run.answer(questions.count.id, 3);
  gate.release();
  expect((await finishCall(run)).text).toBe('[true,3,"42"]');
  expect(run.view().exchanges).toHaveLength(6);
});

test("the same invalid answer twice gets a new question each time", async () => {
  const { url } = await startA2AServer();
  const { run } = await startCall(remoteAgent(url), "approve");
  expect((await finishCall(run, "maybe", "maybe", false)).text).toBe("denied ");
});

test("parallel calls record their progress once each, and a role approval stays with the remote agent", async () => {
  const remoteServer = await serveFunction(async ({ text }, ctx) => {
    ctx.progress(text);
    return `${await ctx.approve("go", { title: "Go?", role: "manager" })}`;
  });
  let requestCount = 0;
  const remote = remoteAgent(remoteServer.url, { headers: () => ({ "x-count": `${++requestCount}` }) });
  const callBoth = async (_input, ctx) =>
    (await Promise.all(["a", "b"].map((key) => ctx.callAgent(key, remote, key)))).map(({ text }) => text).join();
  const run = await (await openRuntime(agent({ name: "caller", agents: [remote], run: callBoth }))).thread().send("go");
  await waitUntil(() => requestCount > 12);
  for (const { id } of (await remoteServer.runtime.approvals()).items)
    await remoteServer.runtime.answerApproval(id, true);
  expect(await run.settled()).toMatchObject({ text: "true,true", exchanges: [] });
  expect(run.events().filter(({ type }) => type === "progress")).toHaveLength(2);
});

test.each(["before", "after"])("a crash %s any append starts no second task and stores no token", async (timing) => {
  const server = await startA2AServer(undefined, { authenticate: tokens(`caller:${TOKEN}`) });
  const createAgent = () => createCaller(remoteAgent(server.url, { headers: { authorization: `Bearer ${TOKEN}` } }));
  for (let crashIndex = 1; ; crashIndex++) {
    const store = memoryStore();
    let appendCount = 0;
    const crashableStore = createCrashableStore(store, async (commits, connection) => {
      expect(JSON.stringify(commits)).not.toContain(TOKEN);
      appendCount++;
      if (appendCount !== crashIndex) return connection.append(commits);
      if (timing === "after") await connection.append(commits);
      await crashableStore.kill();
      return commits.map(() => true);
    });
    const runToEnd = async (runtime) => {
      const run = await runtime.thread().send("approve 2", { idempotencyKey: "key" });
      for (let view = await run.settled(); view.status === "paused"; view = await run.settled()) {
        await run.answer(view.questions[0].id, view.questions[0].prompt === "Deploy 1?");
      }
      return run.view();
    };
    let isFinished = false;
    runToEnd(await openRuntime(createAgent(), { store: crashableStore })).then(
      () => (isFinished = true),
      () => {},
    );
    await waitUntil(() => isFinished || crashableStore.isKilled);
    if (!crashableStore.isKilled) {
      expect(crashIndex).toBeGreaterThan(6);
      return;
    }
    // The clock is past the leases of the crashed process.
    const view = await runToEnd(await openRuntime(createAgent(), { store, clock: () => Date.now() + 10_000 }));
    expect(JSON.parse(view.text).text).toBe("approved denied ");
    expect(view.exchanges).toHaveLength(4);
    expect(await listStatuses(server.runtime)).toEqual(Array(crashIndex).fill("completed"));
  }
});

test.each([
  ["cancel", async (runtime, { id }) => (await runtime.run(id)).cancel()],
  ["thread.delete()", (runtime, { threadId }) => runtime.thread({ id: threadId }).delete()],
  ["erasePrincipal", (runtime) => runtime.erasePrincipal("local")],
])("%s after a restart cancels the remote task, with credentials from `agents`", async (_name, stop) => {
  const server = await startA2AServer(undefined, { authenticate: tokens(`caller:${TOKEN}`) });
  const createRemote = () => remoteAgent(server.url, { headers: { authorization: `Bearer ${TOKEN}` } });
  const store = memoryStore();
  const { run, runtime } = await startCall(createRemote(), "approve", { store });
  await run.settled();
  await runtime.close();
  await stop(await openRuntime(createCaller(createRemote()), { store }), run);
  await waitUntil(async () => (await listStatuses(server.runtime))[0] === "cancelled");
});

test.each(["answer", "cancel"])("the %s during an outage reaches the task when the server is back", async (action) => {
  const { url, server, runtime } = await startA2AServer();
  const caller = await startCall(remoteAgent(url), "ask");
  const { questions } = await caller.run.settled();
  await server.close();
  await (action === "answer" ? caller.run.answer(questions[0].id, "Oslo") : caller.run.cancel());
  await caller.runtime.processDueWork();
  const restartedServer = await serveA2A(runtime, { port: server.port });
  try {
    await waitUntil(async () => (await listStatuses(runtime))[0] === (action === "answer" ? "completed" : "cancelled"));
    if (action === "answer") expect((await finishCall(caller.run)).text).toBe("city=Oslo");
  } finally {
    await restartedServer.close();
  }
});

test("an agent that calls itself over A2A stops at maxCallDepth", async () => {
  const server = await serveFunction((_input, ctx) => ctx.callAgent("self", remoteAgent(server.url), "go"), {
    limits: { maxCallDepth: 3 },
  });
  expect(await callOnce(remoteAgent(server.url))).toMatchObject({ code: "limit_exceeded" });
  expect(await listStatuses(server.runtime)).toHaveLength(3);
});
