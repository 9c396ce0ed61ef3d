import { describe, expect, test, vi } from "vitest";
import { createGate, openRuntime, storeFactories, waitForever } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { sendAndSettle } from "./helpers.ts";

describe.each(Object.entries(storeFactories))("in a %s store", (_name, createStore) => {
  test("a handle cannot reach a thread of another origin", async () => {
    const askQuestion = (_input, ctx) => ctx.ask("q", { prompt: "?" });
    const runtime = await openRuntime(askQuestion, { store: createStore() });
    const run = await runtime.thread({ id: "t", origin: "acp" }).send("go", { settings: { cwd: "/private" } });
    await run.settled();

    const otherThread = runtime.thread({ id: "t", origin: "a2a" });
    await expect(otherThread.send("go")).rejects.toMatchObject({ code: "invalid_input" });
    await expect(otherThread.state()).rejects.toMatchObject({ code: "not_found" });
    await expect(otherThread.attach()).rejects.toMatchObject({ code: "not_found" });
    await expect(otherThread.configure({ allowed: ["pay"] })).rejects.toMatchObject({ code: "not_found" });
    expect(await otherThread.details()).toBeUndefined();
    expect(await otherThread.openRuns()).toEqual([]);
    expect(await Array.fromAsync(otherThread.history())).toEqual([]);
    expect(await otherThread.delete()).toBe(false);
    expect((await runtime.runs({ origin: "a2a" })).total).toBe(0);

    expect(run.status).toBe("paused");
    expect(await runtime.thread({ id: "t" }).details()).toMatchObject({ origin: "acp", settings: { cwd: "/private" } });
  });

  test("when two origins create the same thread concurrently, only one succeeds", async () => {
    const store = createStore();
    const runtimes = [await openRuntime(() => {}, { store }), await openRuntime(() => {}, { store })];
    const outcomes = await Promise.allSettled(
      ["acp", "a2a"].map((origin, index) => runtimes[index].thread({ id: "t", origin }).send("go")),
    );
    expect(outcomes.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
  });

  test("each origin has its own idempotency keys", async () => {
    const runtime = await openRuntime(() => {}, { store: createStore() });
    const sendWithKey = (origin) => runtime.thread({ origin }).send("go", { idempotencyKey: "key" });
    const acpRun = await sendWithKey("acp");
    const a2aRun = await sendWithKey("a2a");
    expect(a2aRun.id).not.toBe(acpRun.id);
    expect((await sendWithKey("acp")).id).toBe(acpRun.id);
    expect((await runtime.findRunByKey("key", { origin: "a2a" })).id).toBe(a2aRun.id);
    expect(await runtime.findRunByKey("key")).toBeUndefined();
  });

  test.each(["the same", "another"])("erasePrincipal in %s runtime stops open runs for good", async (location) => {
    const stepFinished = createGate();
    const laterEffect = vi.fn();
    const signals: AbortSignal[] = [];
    const run = async ({ text }, ctx) => {
      if (text === "echo") return text;
      if (text === "ask") return ctx.ask("q", { prompt: "?" });
      signals.push(ctx.signal);
      await ctx.step("slow", () => stepFinished);
      await ctx.step("later", laterEffect);
      return waitForever();
    };
    const store = createStore();
    const runtime = await openRuntime(run, { store });
    const erasingRuntime = location === "another" ? await openRuntime(run, { store }) : runtime;
    const getThread = (id, principal = "ann") => runtime.thread({ id, principal });
    const pausedRun = await getThread("paused").send("ask");
    const { questions } = await pausedRun.settled();
    await sendAndSettle(getThread("paused", "bob"), "ask");
    const workingRun = await getThread("busy").send("work", { idempotencyKey: "key" });
    const queuedRun = await getThread("busy").send("work");
    const outcomes = Promise.allSettled([workingRun.settled(), queuedRun.settled()]);

    expect(await erasingRuntime.erasePrincipal("ann")).toBe(2);
    expect(await outcomes).toMatchObject([{ reason: { code: "not_found" } }, { reason: { code: "not_found" } }]);
    stepFinished.release();
    await expect(pausedRun.answer(questions[0].id, "late")).rejects.toMatchObject({ code: "finished" });
    await waitUntil(() => runtime.load.working === 0 && runtime.load.waiting === 0);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
    expect(await runtime.findRunByKey("key", { principal: "ann" })).toBeUndefined();
    expect((await runtime.threads({ allPrincipals: true })).items).toMatchObject([{ principal: "bob" }]);
    expect((await sendAndSettle(getThread("busy"), "echo")).text).toBe("echo");
    expect((await runtime.runs({ principal: "ann" })).total).toBe(1);
    expect(laterEffect).not.toHaveBeenCalled();
  });
});
