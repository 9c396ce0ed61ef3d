import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import type { ServerUrls } from "../support/a2a-wire.ts";
import { buildStreamedText, readUntil } from "./fixture.ts";

const joinText = (events) => events.map(({ text }) => text).join("");
const expectRejection = (promise, errorName) =>
  expect(promise).rejects.toMatchObject({ name: expect.stringContaining(errorName) });
/** The 0.3 client wraps a stream's error, so this checks its `cause`. */
const expectStreamRejection = (events, errorName) =>
  expectRejection(
    Array.fromAsync(events).catch((error) => Promise.reject(error.cause ?? error)),
    errorName,
  );

/**
 * Defines the contract tests that every deployment must pass with the official clients. `getServerUrls` returns servers
 * that run the command agent on one store, and requests go to them round-robin. Tests may share that store. Set
 * `hasMergedChunks` if a task can execute outside its stream's process, so that text chunks arrive merged.
 */
export function defineProtocolSuite(
  getServerUrls: () => ServerUrls | Promise<ServerUrls>,
  { hasMergedChunks = false, clientFactories = a2aClientFactories } = {},
) {
  describe.each(Object.keys(clientFactories))("the official %s client", (name) => {
    const connectClient = async () => clientFactories[name](await getServerUrls());
    const waitForTask = (client, id, expected) =>
      expect.poll(() => client.get(id), { timeout: 20_000 }).toMatchObject(expected);

    test("a blocking send returns the completed task, and get returns the same task", async () => {
      const client = await connectClient();
      const task = await client.send("stream 5");
      expect(task).toMatchObject({
        kind: "task",
        state: "completed",
        text: buildStreamedText(5),
        history: ["stream 5"],
      });
      expect(await client.get(task.id)).toEqual(task);
    });

    test("a non-blocking send returns the submitted task, even if the first node fails immediately", async () => {
      const client = await connectClient();
      const task = await client.send("fail", { wait: false });
      expect(task).toMatchObject({ state: "submitted", statusText: "", metadata: undefined });
      await waitForTask(client, task.id, { state: "failed" });
    });

    test("a stream sends the task, one update for each chunk, and a final status", async () => {
      const events = await Array.fromAsync((await connectClient()).stream("stream 3 1"));
      const chunks = hasMergedChunks ? events.slice(2, -2).map(({ text }) => text) : ["0 ", "1 ", "2 "];
      expect(chunks.join("")).toBe(buildStreamedText(3));
      expect(events.map(({ kind, state, text }) => [kind, state ?? text])).toEqual([
        ["task", "submitted"],
        ["status-update", "working"],
        ...[...chunks, ""].map((text) => ["artifact-update", text]),
        ["status-update", "completed"],
      ]);
    });

    test("a task continues after its client disconnects", async () => {
      const client = await connectClient();
      const stream = client.stream("stream 20 10");
      const { id } = (await stream.next()).value;
      await stream.return(undefined);
      await waitForTask(client, id, { state: "completed", text: buildStreamedText(20) });
    });

    test("tasks in one context share state and run sequentially", async () => {
      const client = await connectClient();
      const contextId = randomUUID();
      const tasks = await Promise.all([1, 2, 3, 4].map(() => client.send("count", { contextId })));
      expect(tasks.map(({ text }) => text).sort()).toEqual(["1", "2", "3", "4"]);
    });

    test("an invalid answer leaves a task paused, and a valid one resumes it", async () => {
      const client = await connectClient();
      const { id: taskId, contextId, ...paused } = await client.send("approve");
      expect(paused).toMatchObject({ state: "input-required", statusText: "Deploy 1?" });
      const stillPaused = await client.send("maybe", { taskId });
      expect(stillPaused).toMatchObject({ state: "input-required", statusText: expect.stringContaining("yes or no") });
      const completedTask = await client.send("YES", { taskId });
      expect(completedTask).toMatchObject({ id: taskId, contextId, state: "completed", text: "approved " });
      expect(completedTask.history).toEqual(["approve", "Deploy 1?", "maybe", stillPaused.statusText, "YES"]);
    });

    test("a stream closes at a question, and the answer's stream opens with the task", async () => {
      const client = await connectClient();
      const lastEvent = (await Array.fromAsync(client.stream("ask"))).at(-1);
      expect(lastEvent).toMatchObject({ kind: "status-update", state: "input-required", statusText: "Which city?" });
      const events = await Array.fromAsync(client.stream("Oslo", { taskId: lastEvent.id }));
      expect(events[0]).toMatchObject({ kind: "task", state: "submitted" });
      expect([joinText(events), events.at(-1).state]).toEqual(["city=Oslo", "completed"]);
    });

    test("a subscription to a paused task stays open and receives the updates after the answer", async () => {
      const client = await connectClient();
      const { id } = await client.send("approve");
      const events = client.subscribe(id);
      expect((await events.next()).value).toMatchObject({ kind: "task", state: "input-required" });
      await client.send("no", { taskId: id, wait: false });
      const updates = await Array.fromAsync(events);
      expect([joinText(updates), updates.at(-1).state]).toEqual(["denied ", "completed"]);
    });

    test("cancel ends a working or paused task and its streams, and a second cancel fails", async () => {
      const client = await connectClient();
      const stream = client.stream("hang");
      const [working] = await readUntil(stream, ({ text }) => text === "started");
      for (const { id } of [working, await client.send("approve")]) {
        expect((await client.cancel(id)).state).toBe("canceled");
        await expectRejection(client.cancel(id), "TaskNotCancelable");
        await expectRejection(client.send("yes", { taskId: id }), "UnsupportedOperation");
      }
      expect((await Array.fromAsync(stream)).at(-1).state).toBe("canceled");
    });

    test("a failed task exposes only public error fields, and the code rejected maps to REJECTED", async () => {
      const client = await connectClient();
      const failed = await client.send("fail");
      expect(failed.metadata).toEqual({ "graphport/failure": { code: "internal", retryable: false } });
      expect(JSON.stringify([failed, await Array.fromAsync(client.stream("fail"))])).not.toContain("secret");
      expect(await client.send("reject")).toMatchObject({ state: "rejected", statusText: "Unsupported request." });
    });

    test("ctx.reply as the only output returns a Message instead of a Task", async () => {
      const reply = await (await connectClient()).send("direct", { contextId: "direct" });
      expect([reply.kind, reply.text, reply.contextId, reply.id || undefined]).toEqual([
        "message",
        "Hello",
        "direct",
        undefined,
      ]);
    });

    test("a send or an answer that is retried with the same Idempotency-Key is applied once", async () => {
      const client = await connectClient();
      const sendHeaders = { "Idempotency-Key": randomUUID() };
      const answerHeaders = { "Idempotency-Key": randomUUID() };
      const tasks = await Promise.all([1, 2, 3].map(() => client.send("approve 2", { headers: sendHeaders })));
      const taskId = tasks[0].id;
      expect(tasks.map(({ id }) => id)).toEqual([taskId, taskId, taskId]);
      for (const _ of [1, 2]) {
        const task = await client.send("yes", { taskId, headers: answerHeaders });
        expect(task).toMatchObject({ state: "input-required", statusText: "Deploy 2?", text: "approved " });
      }
      const retryEvents = await Array.fromAsync(client.stream("yes", { taskId, headers: answerHeaders }));
      expect(retryEvents.at(-1)).toMatchObject({ state: "input-required", statusText: "Deploy 2?" });
    });

    test("protocol errors map to the SDK's error classes", async () => {
      const client = await connectClient();
      const completedTask = await client.send("hi");
      const workingTask = await client.send("hang", { wait: false });
      await expectRejection(client.get("unknown"), "TaskNotFound");
      await expectRejection(client.cancel("unknown"), "TaskNotFound");
      await expectRejection(client.send("hi", { taskId: "unknown" }), "TaskNotFound");
      await expectRejection(client.send("hi", { taskId: workingTask.id }), "UnsupportedOperation");
      await expectStreamRejection(client.subscribe("unknown"), "TaskNotFound");
      await expectStreamRejection(client.subscribe(completedTask.id), "UnsupportedOperation");
      await client.cancel(workingTask.id);
    });

    test("every client reads the same task", async () => {
      const task = await (await connectClient()).send("approve");
      for (const createClient of Object.values(clientFactories)) {
        const otherClient = await createClient(await getServerUrls());
        expect(await otherClient.get(task.id)).toEqual(task);
      }
    });
  });
}
