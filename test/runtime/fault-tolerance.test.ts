import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { GraphportError, memoryStore } from "../../src/index.ts";
import { createCrashableStore, interceptAppends } from "../support/fault-injection.ts";
import { createGate, openRuntime, storeFactories, waitForever } from "../support/runtime.ts";
import { createSingleNodeAgent, createTwoNodeAgent, interceptMethod, sendAndSettle } from "./helpers.ts";

const pollExpectation = (expectation) => vi.waitFor(expectation, { timeout: 20_000, interval: 10 });

describe.each(Object.entries(storeFactories))("runtimes that share one %s store", (_name, createStore) => {
  test("a crashed runtime's run resumes in another runtime, without duplicate text", async () => {
    const store = createStore();
    const crashableStore = createCrashableStore(store);
    const firstNode = vi.fn((_state, ctx) => ctx.say("one "));
    const hangingNode = (_state, ctx) => {
      ctx.say("tw");
      return waitForever();
    };
    const crashingRuntime = await openRuntime(createTwoNodeAgent(firstNode, hangingNode), { store: crashableStore });
    const peerRuntime = await openRuntime(
      createTwoNodeAgent(firstNode, (_state, ctx) => ctx.say("two")),
      { store },
    );
    const { id } = await crashingRuntime.thread().send("go");
    const run = await peerRuntime.run(id);
    await pollExpectation(() => expect(run.view()).toMatchObject({ status: "working", text: "one tw" }));
    await crashableStore.kill();
    expect(await run.settled()).toMatchObject({ status: "completed", text: "one two" });
    expect(firstNode).toHaveBeenCalledTimes(1);
  });

  test("a crashed runtime's interactive run is cancelled, and its thread can be attached immediately", async () => {
    const store = createStore();
    const crashableStore = createCrashableStore(store);
    const stepRecorded = createGate();
    const hangAfterStep = async (_input, ctx) => {
      ctx.say("emitted");
      ctx.tool("build", { title: "Build" });
      await ctx.step("flush", () => {});
      stepRecorded.release();
      await waitForever();
    };
    const thread = (await openRuntime(hangAfterStep, { store: crashableStore })).thread();
    const peerThread = (await openRuntime(hangAfterStep, { store })).thread({ id: thread.id });
    await thread.attach();
    await thread.send("go", { interactive: true });
    await stepRecorded;
    await expect(peerThread.attach()).rejects.toMatchObject({ code: "busy" });
    await crashableStore.kill();
    await peerThread.attach();
    const [run] = await Array.fromAsync(peerThread.history());
    expect(run.view()).toMatchObject({ status: "cancelled", text: "emitted", tools: [{ status: "failed" }] });
  });

  test("concurrent runs of one thread all execute, one at a time", async () => {
    const store = createStore();
    let activeCount = 0;
    let maxActiveCount = 0;
    const testAgent = createTwoNodeAgent(
      async () => {
        activeCount++;
        maxActiveCount = Math.max(maxActiveCount, activeCount);
        await sleep(1);
        activeCount--;
      },
      (state) => ({ out: [state.out.length] }),
    );
    const runtimes = [
      await openRuntime(testAgent, { store }),
      await openRuntime(testAgent, { store }),
      await openRuntime(testAgent, { store }),
    ];
    const runIndexes = Array.from({ length: 15 }, (_, index) => index);
    await Promise.all(runIndexes.map((index) => sendAndSettle(runtimes[index % 3].thread({ id: "t" }), "go")));
    for (const runtime of runtimes) expect(await runtime.thread({ id: "t" }).state()).toEqual({ out: runIndexes });
    expect(maxActiveCount).toBe(1);
  });

  test("a runtime can cancel a run that another runtime executes", async () => {
    const store = createStore();
    const runSignal = createGate<AbortSignal>();
    const hang = (_input, ctx) => {
      runSignal.release(ctx.signal);
      return waitForever();
    };
    const run = await (await openRuntime(hang, { store })).thread().send("go");
    const peerRun = await (await openRuntime(hang, { store })).run(run.id);
    expect(await peerRun.cancel()).toBe(true);
    expect((await run.settled()).status).toBe("cancelled");
    expect((await runSignal).reason).toMatchObject({ code: "cancelled" });
  });

  test("a runtime can delete a thread whose run another runtime executes", async () => {
    const store = createStore();
    const ownerRuntime = await openRuntime(waitForever, { store });
    const run = await ownerRuntime.thread().send("go");
    const statusOrErrorCode = run.settled().then(
      ({ status }) => status,
      ({ code }) => code,
    );
    await (await openRuntime(waitForever, { store })).thread({ id: run.threadId }).delete();
    expect(await statusOrErrorCode).toMatch(/cancelled|not_found/);
    await pollExpectation(() => expect(ownerRuntime.load.working).toBe(0));
  });

  test("when two runtimes answer the same question, exactly one answer is accepted", async () => {
    const store = createStore();
    const askQuestion = (_input, ctx) => ctx.ask("q", { prompt: "?" });
    const ownerRun = await (await openRuntime(askQuestion, { store })).thread().send("go");
    const { id } = (await ownerRun.settled()).questions[0];
    const peerRun = await (await openRuntime(askQuestion, { store })).run(ownerRun.id);
    const outcomes = await Promise.allSettled([peerRun.answer(id, "peer"), ownerRun.answer(id, "owner")]);
    expect(outcomes.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
    const acceptedAnswer = outcomes[0].status === "fulfilled" ? "peer" : "owner";
    expect((await ownerRun.settled()).text).toBe(acceptedAnswer);
    expect((await peerRun.settled()).text).toBe(acceptedAnswer);
  });
});

test("a stalled owner's writes are rejected after another runtime takes over its run", async () => {
  const store = memoryStore();
  const stallEnded = createGate();
  const staleSecondNode = vi.fn();
  let ownerConnection: { close(): Promise<void> };
  const interceptedStore = interceptAppends(store, (commits, connection) => {
    ownerConnection = connection;
    return connection.append(commits);
  });
  const stalledRuntime = await openRuntime(
    createTwoNodeAgent(() => stallEnded.then(() => ({ out: ["stale"] })), staleSecondNode),
    { store: interceptedStore },
  );
  const { id, threadId } = await stalledRuntime.thread().send("go");
  await ownerConnection.close();
  const nextRuntime = await openRuntime(
    createTwoNodeAgent(
      () => ({ out: ["current"] }),
      () => {},
    ),
    { store },
  );
  await (await nextRuntime.run(id)).settled();
  stallEnded.release();
  await pollExpectation(async () => expect((await stalledRuntime.runs({ status: "completed" })).total).toBe(1));
  await sleep(20);
  expect(await nextRuntime.thread({ id: threadId }).state()).toEqual({ out: ["current"] });
  expect(staleSecondNode).not.toHaveBeenCalled();
});

test("a run that repeatedly crashes its process fails with `crashed`, and a concurrent run completes", async () => {
  const store = memoryStore();
  let runIds: string[];
  let startCount = 0;
  let hasCrashed = true;
  while (hasCrashed) {
    const crashableStore = createCrashableStore(store);
    const crashOnRequest = async ({ text }) => {
      await sleep(text === "crash" ? 30 : 60);
      if (text === "crash") await crashableStore.kill();
      return "done";
    };
    const runtime = await openRuntime(crashOnRequest, { store: crashableStore });
    startCount++;
    if (startCount === 1) {
      const runs = await Promise.all(["crash", "complete"].map((text) => runtime.thread().send(text)));
      runIds = runs.map(({ id }) => id);
    }
    const haveAllRunsEnded = async () =>
      (await runtime.runs()).items.every(({ status }) => /completed|failed/.test(status));
    await pollExpectation(async () => expect(crashableStore.isKilled || (await haveAllRunsEnded())).toBe(true));
    hasCrashed = crashableStore.isKilled;
  }
  const runtime = await openRuntime(() => {}, { store });
  const [crashedView, completedView] = await Promise.all(runIds.map(async (id) => (await runtime.run(id)).view()));
  expect(crashedView.failure?.code).toBe("crashed");
  expect(completedView.text).toBe("done");
  expect(startCount).toBe(6);
});

test.each([new Error("EIO"), new GraphportError("store_damaged", "Damaged.")])(
  "a crashed runtime's run is recovered after a read of its thread fails with %s",
  async (error) => {
    const store = memoryStore();
    const crashableStore = createCrashableStore(store);
    const { id } = await (await openRuntime(waitForever, { store: crashableStore })).thread().send("go");
    await crashableStore.kill();
    const readCommits = vi.fn((callMethod) => callMethod()).mockRejectedValueOnce(error);
    const runtime = await openRuntime(() => "done", { store: interceptMethod(store, "readCommits", readCommits) });
    await pollExpectation(async () =>
      expect((await runtime.runs()).items).toMatchObject([{ id, status: "completed" }]),
    );
  },
);

test("a commit that the store rejects fails only its own run", async () => {
  const store = interceptAppends(memoryStore(), async (commits, connection) => {
    if (commits.some(({ body }) => body.includes("invalid 2"))) throw new Error("secret path");
    return connection.append(commits);
  });
  const runtime = await openRuntime(
    async ({ text }, ctx) => {
      for (const stepKey of ["1", "2", "3"]) await ctx.step(stepKey, () => `${text} ${stepKey}`);
    },
    { store },
  );
  const runs = await Promise.all(["first", "invalid", "last"].map((text) => runtime.thread().send(text)));
  const views = await Promise.all(runs.map((run) => run.settled()));
  expect(views.map(({ status }) => status)).toEqual(["completed", "failed", "completed"]);
  expect(views[1].failure).toEqual({ code: "store_failed", message: "The store failed.", retryable: true });
});

test("nothing is acknowledged while the disk is full, and the run is marked failed once writes succeed", async () => {
  let isDiskFull = false;
  const store = interceptAppends(memoryStore(), (commits, connection) =>
    isDiskFull ? Promise.reject(new Error("ENOSPC")) : connection.append(commits),
  );
  const reply = createGate<string>();
  const runtime = await openRuntime(() => reply, { store });
  const run = await runtime.thread().send("go");
  isDiskFull = true;
  await expect(runtime.thread().send("more")).rejects.toMatchObject({ code: "store_failed" });
  reply.release("done");
  await expect(run.settled()).rejects.toMatchObject({ code: "store_failed" });
  isDiskFull = false;
  await pollExpectation(() => expect(run.view()).toMatchObject({ status: "failed", text: "" }));
  expect((await runtime.runs()).total).toBe(1);
});

test.each(["before", "after"])("a store outage %s a step's commit does not repeat the step", async (outageTiming) => {
  let outageCount = 0;
  const store = interceptAppends(memoryStore(), async (commits, connection) => {
    if (outageCount >= 2 || !commits[0].body.includes("recorded")) return connection.append(commits);
    if (outageTiming === "after") await connection.append(commits);
    outageCount++;
    throw new GraphportError("unavailable", "The store is unavailable.");
  });
  const effect = vi.fn(() => "result");
  const runtime = await openRuntime((_input, ctx) => ctx.step("effect", effect), { store });
  expect(await sendAndSettle(runtime.thread(), "go")).toMatchObject({ status: "completed", text: "result" });
  expect(effect).toHaveBeenCalledTimes(1);
  expect(outageCount).toBe(2);
});

test("a retry retracts the failed attempt's text and repeats no recorded step", async () => {
  const effect = vi.fn();
  let attemptCount = 0;
  const node = async (_state, ctx) => {
    ctx.say("kept ");
    await ctx.step("once", effect);
    attemptCount++;
    ctx.say(`attempt ${attemptCount}`);
    if (attemptCount < 3) throw new Error("transient error");
  };
  const runtime = await openRuntime(createSingleNodeAgent({}, node, { retry: { attempts: 3, delayMs: 1 } }));
  expect((await sendAndSettle(runtime.thread(), "go")).text).toBe("kept attempt 3");
  expect(effect).toHaveBeenCalledTimes(1);
});
