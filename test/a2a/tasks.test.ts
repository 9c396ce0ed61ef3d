import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { agent, END, graph, memoryStore, START } from "../../src/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { buildUserMessage, createA2ARpcClient, getTaskState, getTaskText, reduceToTask } from "../support/a2a-wire.ts";
import { createCrashableStore, interceptAppends } from "../support/fault-injection.ts";
import { createGate, storeFactories } from "../support/runtime.ts";
import commandAgent from "./command-agent.ts";
import { buildStreamedText, NON_BLOCKING, readUntil, startA2AServer } from "./fixture.ts";

test("a rejected message writes nothing to the store, for each rejection reason", async () => {
  const append = vi.fn((commits, connection) => connection.append(commits));
  const limits = { maxRuns: 1 };
  const { rpc } = await startA2AServer(
    { ...commandAgent, accepts: ["text/*"] },
    { store: interceptAppends(memoryStore(), append), limits },
  );
  const completed = await rpc.send("hi");
  const paused = await rpc.send("approve");
  const working = await rpc.send("stream 1 600000", {}, NON_BLOCKING);
  await rpc.send("queued", {}, NON_BLOCKING);
  append.mockClear();
  const getSendErrorCode = (content, fields?, configuration?) =>
    rpc.getErrorCode("SendMessage", { message: buildUserMessage(content, fields), configuration });
  const image = [{ raw: "aGk=", mediaType: "image/png" }];
  expect({
    unknownTask: await getSendErrorCode("yes", { taskId: "unknown" }),
    finished: await getSendErrorCode("yes", { taskId: completed.id }),
    working: await getSendErrorCode("yes", { taskId: working.id }),
    otherContext: await getSendErrorCode("yes", { taskId: paused.id, contextId: "other" }),
    unknownQuestion: await getSendErrorCode([{ data: { "graphport/question": "unknown" } }], { taskId: paused.id }),
    invalidContextId: await getSendErrorCode("hi", { contextId: "a\nb" }),
    noParts: await getSendErrorCode([], { contextId: "new" }),
    mediaType: await getSendErrorCode(image, { contextId: "new" }),
    answerMediaType: await getSendErrorCode(image, { taskId: paused.id }),
    push: await getSendErrorCode(
      "yes",
      { taskId: paused.id },
      { taskPushNotificationConfig: { url: "http://127.0.0.1/" } },
    ),
    historyLength: await getSendErrorCode("yes", { taskId: paused.id }, { historyLength: -1 }),
    overloaded: await getSendErrorCode("hi", { contextId: "new" }),
  }).toEqual({
    unknownTask: -32001,
    finished: -32004,
    working: -32004,
    otherContext: -32602,
    unknownQuestion: -32602,
    invalidContextId: -32602,
    noParts: -32602,
    mediaType: -32005,
    answerMediaType: -32005,
    push: -32003,
    historyLength: -32602,
    overloaded: -32603,
  });
  expect(append).not.toHaveBeenCalled();
});

test("a send beyond maxRuns and its queue returns 503 with Retry-After", async () => {
  const { rpc, url } = await startA2AServer(commandAgent, { limits: { maxRuns: 1 } });
  for (const _ of [1, 2]) await rpc.send("hang", {}, NON_BLOCKING);
  const params = { message: buildUserMessage("hi") };
  const init = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(params) };
  for (const response of [await rpc.post("SendMessage", params), await fetch(`${url}/message:send`, init)]) {
    expect([response.status, response.headers.get("retry-after")]).toEqual([503, "1"]);
    expect(await response.text()).toContain('"reason":"OVERLOADED"');
  }
});

describe("cancel", () => {
  test("discards the later text and questions of a node that ignores its abort signal", async () => {
    const cancelled = createGate();
    const finished = createGate();
    const { rpc } = await startA2AServer(async (_input, ctx) => {
      ctx.say("early");
      await cancelled;
      ctx.say("late");
      await ctx.approve("late", { title: "Late?" }).finally(finished.release);
    });
    const stream = rpc.stream("SendStreamingMessage", { message: buildUserMessage("go") });
    const earlierEvents = await readUntil(stream, (event) => event.artifactUpdate);
    const task = await rpc.getResult("CancelTask", { id: earlierEvents[0].task.id });
    cancelled.release();
    await finished;
    expect([getTaskState(task), getTaskText(task)]).toEqual(["canceled", "early"]);
    expect([await rpc.get(task.id), reduceToTask([...earlierEvents, ...(await Array.fromAsync(stream))])]).toEqual([
      task,
      task,
    ]);
    expect(await rpc.getErrorCode("SendMessage", { message: buildUserMessage("yes", { taskId: task.id }) })).toBe(
      -32004,
    );
  });

  test("results in exactly one final state when it races with completion", async () => {
    let completionGate = createGate();
    const { rpc } = await startA2AServer(() => completionGate);
    for (let delayIterations = 0; delayIterations < 20; delayIterations++) {
      completionGate = createGate();
      const stream = rpc.stream("SendStreamingMessage", { message: buildUserMessage("go") });
      const { id } = (await stream.next()).value.task;
      const cancelResponse = rpc.call("CancelTask", { id });
      for (let iteration = 0; iteration < delayIterations; iteration++) await yieldToEventLoop();
      completionGate.release();
      const { result, error } = await cancelResponse;
      const finalState = result ? "canceled" : "completed";
      expect(result ? getTaskState(result) : error.code).toBe(result ? finalState : -32002);
      expect((await Array.fromAsync(stream)).map(({ statusUpdate }) => getTaskState(statusUpdate))).toEqual([
        "working",
        finalState,
      ]);
      expect(getTaskState(await rpc.get(id))).toBe(finalState);
    }
  });
});

test.each([
  [undefined, ["approve", "Deploy 1?", "yes"]],
  [0, undefined],
  [1, ["yes"]],
  ["2", ["Deploy 1?", "yes"]],
  [-1, -32602],
  ["x", -32602],
])("historyLength %j on send, get and list returns %j", async (historyLength, expected) => {
  const { rpc } = await startA2AServer();
  const { id } = await rpc.send("approve");
  const responses = [
    await rpc.call("SendMessage", {
      message: buildUserMessage("yes", { taskId: id }),
      configuration: { historyLength },
    }),
    await rpc.call("GetTask", { id, historyLength }),
    await rpc.call("ListTasks", { historyLength }),
  ];
  for (const { result, error } of responses) {
    const task = result?.task ?? result?.tasks?.[0] ?? result;
    expect(error?.code ?? task.history?.map(({ parts }) => parts[0].text)).toEqual(expected);
  }
});

describe.each(Object.keys(storeFactories))("ListTasks on the %s store", (storeName) => {
  test("filters, counts and paginates tasks, newest first", async () => {
    const { rpc, runtime } = await startA2AServer(commandAgent, { store: storeFactories[storeName]() });
    const tasks = [];
    for (const text of ["approve", "a", "b", "c", "d"]) tasks.push(await rpc.send(text, { contextId: "listed" }));
    tasks.sort((a, b) => (a.status.timestamp + a.id < b.status.timestamp + b.id ? 1 : -1));
    await rpc.send("elsewhere");
    const apiRun = await runtime.thread({ id: "listed" }).send("not a task");
    const listTasks = (params) => rpc.getResult("ListTasks", { contextId: "listed", ...params });

    const firstPage = await listTasks({ pageSize: 3, includeArtifacts: true });
    const secondPage = await listTasks({
      page_size: "3",
      include_artifacts: true,
      page_token: firstPage.nextPageToken,
    });
    expect([...firstPage.tasks, ...secondPage.tasks]).toEqual(tasks);
    expect([firstPage.totalSize, firstPage.pageSize, secondPage.totalSize, secondPage.nextPageToken]).toEqual([
      5,
      3,
      5,
      "",
    ]);
    expect((await listTasks({})).tasks.some((task) => "artifacts" in task)).toBe(false);
    expect((await listTasks({ contextId: "", status: "TASK_STATE_UNSPECIFIED" })).totalSize).toBe(6);
    expect((await listTasks({ status: 6 })).tasks.map(getTaskState)).toEqual(["input-required"]);
    expect(await listTasks({ status: "TASK_STATE_AUTH_REQUIRED" })).toEqual({
      tasks: [],
      nextPageToken: "",
      pageSize: 50,
      totalSize: 0,
    });
    const { timestamp } = tasks[0].status;
    expect((await listTasks({ statusTimestampAfter: timestamp })).tasks[0].id).toBe(tasks[0].id);
    expect((await listTasks({ statusTimestampAfter: timestamp.replace("Z", "001Z") })).tasks).toEqual([]);
    expect(await rpc.getErrorCode("GetTask", { id: apiRun.id })).toBe(-32001);
  });
});

test("a page ends early at the size limit, and nextPageToken continues after its last task", async () => {
  const { rpc } = await startA2AServer(() => "read", { store: storeFactories.sqlite() });
  const ids = [];
  for (const _ of [1, 2, 3]) ids.push((await rpc.send("x".repeat(6_000_000), {}, { historyLength: 0 })).id);
  const firstPage = await rpc.getResult("ListTasks");
  const secondPage = await rpc.getResult("ListTasks", { pageToken: firstPage.nextPageToken });
  expect([firstPage.pageSize, firstPage.totalSize, secondPage.nextPageToken]).toEqual([2, 3, ""]);
  expect([...firstPage.tasks, ...secondPage.tasks].map(({ id }) => id)).toEqual(ids.toReversed());
});

test("tasks, contexts and idempotency keys are isolated by principal", async () => {
  const { url, runtime } = await startA2AServer(commandAgent, {
    authenticate: tokens("alice:alice-0123456789a,bob:bob-0123456789abc"),
  });
  const createClient = (token) =>
    createA2ARpcClient(url, { "a2a-version": "1.0", authorization: `Bearer ${token}`, "idempotency-key": "k" });
  const alice = createClient("alice-0123456789a");
  const bob = createClient("bob-0123456789abc");
  const { id } = await alice.send("count", { contextId: "same" });
  for (const method of ["GetTask", "CancelTask", "SubscribeToTask"]) {
    expect(await bob.getErrorCode(method, { id })).toBe(-32001);
  }
  expect(await bob.getErrorCode("SendMessage", { message: buildUserMessage("yes", { taskId: id }) })).toBe(-32001);
  expect((await bob.getResult("ListTasks")).tasks).toEqual([]);
  const bobTask = await bob.send("count", { contextId: "same" });
  expect([bobTask.id === id, getTaskText(bobTask)]).toEqual([false, "1"]);
  expect(JSON.stringify([(await runtime.run(id, "alice")).events(), runtime.logger.lines])).not.toContain("0123456789");
});

describe("after a process crash", () => {
  async function startCrashableServer(testAgent = commandAgent) {
    const sharedStore = memoryStore();
    const store = createCrashableStore(sharedStore);
    const { rpc } = await startA2AServer(testAgent, { store });
    async function restart() {
      await store.kill();
      return (await startA2AServer(testAgent, { store: sharedStore })).rpc;
    }
    return { rpc, restart };
  }

  test("an idempotency key still returns its task, and the task accepts an answer", async () => {
    const { rpc, restart } = await startCrashableServer();
    const sendWithKey = (client) =>
      client.getResult(
        "SendMessage",
        { message: buildUserMessage("approve") },
        { headers: { "idempotency-key": "k" } },
      );
    const { task } = await sendWithKey(rpc);
    const restartedRpc = await restart();
    expect((await sendWithKey(restartedRpc)).task).toEqual(task);
    expect(getTaskText(await restartedRpc.send("yes", { taskId: task.id }))).toBe("approved ");
  });

  test("a resumed stream reduces to the full text without duplicates", async () => {
    const { rpc, restart } = await startCrashableServer();
    const stream = rpc.stream("SendStreamingMessage", { message: buildUserMessage("stream 60 10") });
    const earlierEvents = await readUntil(
      stream,
      ({ artifactUpdate }) => artifactUpdate?.artifact.parts[0].text === "30 ",
    );
    const init = { headers: { "last-event-id": earlierEvents.at(-1).eventId } };
    const laterEvents = await Array.fromAsync(
      (await restart()).stream("SubscribeToTask", { id: earlierEvents[0].task.id }, init),
    );
    const task = reduceToTask([...earlierEvents, ...laterEvents]);
    expect([getTaskState(task), getTaskText(task)]).toEqual(["completed", buildStreamedText(60)]);
  });

  test("the text of 200 parallel nodes is retracted in one update", async () => {
    let isRestarted = false;
    const stored = createGate();
    const testGraph = graph({})
      .nodes({
        fanOut: (_state, ctx) => ctx.say("Parts: "),
        async part(_state, ctx, index: number) {
          await Promise.resolve();
          ctx.say(`${index} `);
          if (!isRestarted) await createGate();
        },
        store: (_state, ctx) => ctx.step("flush", () => yieldToEventLoop()).then(stored.release),
      })
      .edges({
        [START]: "fanOut",
        fanOut: (_state, send) => [...Array.from({ length: 200 }, (_, index) => send("part", index)), "store"],
        part: END,
        store: END,
      });
    const { rpc, restart } = await startCrashableServer(agent({ name: "test", graph: testGraph }));
    const stream = rpc.stream("SendStreamingMessage", { message: buildUserMessage("go") });
    const earlierEvents = await readUntil(
      stream,
      ({ artifactUpdate }) => artifactUpdate?.artifact.parts[0].text === "0 ",
    );
    await stored;
    isRestarted = true;
    const init = { headers: { "last-event-id": earlierEvents.at(-1).eventId } };
    const laterEvents = await Array.fromAsync(
      (await restart()).stream("SubscribeToTask", { id: earlierEvents[0].task.id }, init),
    );
    expect(laterEvents.filter(({ artifactUpdate }) => artifactUpdate && !artifactUpdate.append).length).toBe(1);
    expect(getTaskText(reduceToTask([...earlierEvents, ...laterEvents]))).toBe(`Parts: ${buildStreamedText(200)}`);
  });
});

test("a blocking send interrupted by shutdown returns the taskId, and the next runtime completes the task", async () => {
  const runStarted = createGate();
  const store = storeFactories.sqlite();
  const { rpc, runtime } = await startA2AServer(() => new Promise(() => runStarted.release()), { store });
  const reply = rpc.call("SendMessage", { message: buildUserMessage("go") });
  await runStarted;
  await runtime.close({ graceMs: 0 });
  const [{ reason, metadata }] = (await reply).error.data;
  expect(reason).toBe("UNAVAILABLE");
  const nextServer = await startA2AServer(agent({ name: "test", run: () => "done" }), { store });
  await expect
    .poll(async () => getTaskText(await nextServer.rpc.get(metadata.taskId)), { timeout: 20_000 })
    .toBe("done");
});

test("ctx.stopReason appears in the task's metadata", async () => {
  const { rpc } = await startA2AServer((_input, ctx) => ctx.stopReason("max_tokens"));
  expect((await rpc.send("go")).metadata).toEqual({ "graphport/stopReason": "max_tokens" });
});
