import { describe, expect, test } from "vitest";
import { z } from "zod";
import { storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createEnvironment, DAY_MS, HOUR_MS, startWaitingRun, waitForStatus } from "./environment.ts";

const waitForNamedEvent = async ({ text }, ctx) =>
  JSON.stringify(await ctx.waitForEvent("event", { name: text, timeout: "1d" })) ?? "timed out";

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  test("an event arrives early, late, twice or never", async () => {
    const environment = createEnvironment(createStore(), waitForNamedEvent);
    const runtime = await environment.open();
    expect(await runtime.sendEvent("early", 1, { idempotencyKey: "k" })).toMatchObject({ status: "buffered" });
    expect(await runtime.sendEvent("early", 2, { idempotencyKey: "k" })).toMatchObject({ status: "duplicate" });
    await environment.expectCompleted(await runtime.thread().send("early"), "1");
    const late = await startWaitingRun(runtime, "suspended", "late");
    const never = await startWaitingRun(runtime, "suspended", "early");
    expect(await runtime.sendEvent("late", 3)).toEqual({ status: "delivered", waiterCount: 1 });
    await environment.expectCompleted(late, "3");
    await environment.advanceTime(DAY_MS, runtime);
    await environment.expectCompleted(never, "timed out");
  });

  test.each([[null], [false], [0], [""], ["\0\ud800"], [{ text: "x".repeat(200_000) }]])(
    "payload %# reaches every waiting run unchanged",
    async (payload) => {
      const environment = createEnvironment(createStore(), waitForNamedEvent);
      const runtime = await environment.open();
      const runs = [await startWaitingRun(runtime), await startWaitingRun(runtime)];
      expect(await runtime.sendEvent("go", payload)).toEqual({ status: "delivered", waiterCount: 2 });
      for (const run of runs) await environment.expectCompleted(run, JSON.stringify(payload));
    },
  );

  test("consecutive events of one name reach consecutive waits in order", async () => {
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      for (let index = 0; index < 20; index++) ctx.say(`${await ctx.waitForEvent(String(index), { name: "tick" })} `);
    });
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    const indexes = [...Array(20).keys()];
    for (const index of indexes) await runtime.sendEvent("tick", index);
    await environment.expectCompleted(run, `${indexes.join(" ")} `);
  });

  test("an event before the timeout wins and one after it loses, however late they are handled", async () => {
    const environment = createEnvironment(createStore(), waitForNamedEvent);
    const first = await environment.open();
    const runs = [await startWaitingRun(first, "suspended", "a"), await startWaitingRun(first, "suspended", "b")];
    await first.close();
    const sender = await environment.open({ resume: false });
    environment.now += DAY_MS - 1;
    expect((await sender.sendEvent("a", 1)).status).toBe("delivered");
    environment.now += 1;
    expect((await sender.sendEvent("b", 2)).status).toBe("buffered");
    await sender.close();
    const second = await environment.open();
    await environment.expectCompleted(await second.run(runs[0].id), "1");
    await environment.expectCompleted(await second.run(runs[1].id), "timed out");
  });

  test("an event wins a race against a later timer, even if a crashed process has claimed it", async () => {
    const environment = createEnvironment(createStore(), (_input, ctx) =>
      Promise.race([ctx.sleep("timer", "1d").then(() => "timer"), ctx.waitForEvent("event", { name: "paid" })]),
    );
    const first = await environment.open();
    const { id } = await startWaitingRun(first);
    await first.close();
    await (await environment.open({ resume: false })).sendEvent("paid", "event");
    environment.now += 2 * DAY_MS;
    await environment.abandonDueItems(1);
    await environment.expectCompleted(await (await environment.open()).run(id), "event");
  });

  test("a payload that does not match the schema rejects the wait", async () => {
    const schema = z.object({ amount: z.number() });
    const environment = createEnvironment(createStore(), async (_input, ctx) => {
      const error = await ctx.waitForEvent("first", { name: "paid", schema }).catch((error) => error);
      const { amount } = await ctx.waitForEvent("second", { name: "paid", schema });
      return `${error.code} ${error.message.includes('"paid" is invalid: amount')} ${amount}`;
    });
    const runtime = await environment.open();
    await runtime.sendEvent("paid", { amount: "7" });
    await runtime.sendEvent("paid", { amount: 7 });
    await environment.expectCompleted(await runtime.thread().send("go"), "invalid_input true 7");
  });

  test("a cancelled run consumes no event", async () => {
    const environment = createEnvironment(createStore(), waitForNamedEvent);
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await run.cancel();
    expect(await environment.listWorkItems(run)).toEqual([]);
    expect((await runtime.sendEvent("go", 1)).status).toBe("buffered");
  });

  test("after a deploy renames the event of a wait, the old name is no longer consumed", async () => {
    const createAgent = (name) => async (_input, ctx) => {
      const [payload] = await Promise.all([ctx.waitForEvent("event", { name }), ctx.sleep("timer", "1h")]);
      return payload;
    };
    const environment = createEnvironment(createStore(), createAgent("old"));
    const first = await environment.open();
    const { id } = await startWaitingRun(first);
    await first.close();
    const second = await environment.open({ agent: createAgent("new") });
    await environment.advanceTime(HOUR_MS, second);
    const run = await waitForStatus(await second.run(id), "suspended");
    expect(await environment.listWorkItems(run)).toMatchObject([{ eventName: "new" }]);
    await second.sendEvent("new", "paid");
    await environment.expectCompleted(run, "paid");
  });

  test("buffered events and idempotency keys are limited in number, size and age", async () => {
    const environment = createEnvironment(createStore(), waitForNamedEvent);
    const limits = { maxBufferedEvents: 2, maxBufferedEventBytes: 20, maxEventBytes: 30, maxEventAgeMs: HOUR_MS };
    const runtime = await environment.open({ limits });
    await expect(runtime.sendEvent("go", "x".repeat(30))).rejects.toThrow(/"go".*30 \(maxEventBytes\)/);
    await expect(runtime.sendEvent("go", "x".repeat(20))).rejects.toThrow(/"go".*maxBufferedEventBytes/);
    await runtime.sendEvent("go", 1, { idempotencyKey: "k" });
    await runtime.sendEvent("go", 2);
    await expect(runtime.sendEvent("go", 3)).rejects.toMatchObject({ code: "overloaded" });
    environment.now += HOUR_MS;
    const run = await startWaitingRun(runtime);
    expect((await runtime.sendEvent("go", 4, { idempotencyKey: "k" })).status).toBe("delivered");
    await waitUntil(() => run.view().text === "4");
  });
});
