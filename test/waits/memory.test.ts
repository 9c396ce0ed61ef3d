import { describe, expect, test } from "vitest";
import { createGate, storeFactories } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createEnvironment, createUnreliableStore, startWaitingRun } from "./environment.ts";

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  test("memory spans threads, belongs to one principal, and replay repeats neither a read nor a write", async () => {
    const environment = createEnvironment(createStore(), async ({ text }, ctx) => {
      if (text.startsWith("set ")) return ctx.memory.set("city", text.slice(4));
      const city = await ctx.memory.get("city");
      if (text === "ask") await ctx.memory.delete("city").then(() => ctx.approve("go", { title: "Go?" }));
      return String(city);
    });
    let runtime = await environment.open();
    const send = async (principal, text) => (await (await runtime.thread({ principal }).send(text)).settled()).text;
    await send("local", "set Oslo");
    expect([await send("local", "get"), await send("bob", "get")]).toEqual(["Oslo", "undefined"]);
    const { id } = await startWaitingRun(runtime, "paused", "ask");
    await send("local", "set Rome");
    await runtime.close();
    runtime = await environment.open();
    const run = await runtime.run(id);
    await run.answer(run.view().questions[0].id, true);
    await environment.expectCompleted(run, "Oslo");
    expect(await send("local", "get")).toBe("Rome");
    await runtime.erasePrincipal("local");
    expect(await send("local", "get")).toBe("undefined");
  });

  test("list pages through the keys with a prefix, and concurrent writes apply in call order", async () => {
    const environment = createEnvironment(createStore(), async (_input, { memory }) => {
      const entries = Object.entries({ "a/2": null, "a/1": 0, "a%": 1, "a/3": "", b: 2 });
      await Promise.all([memory.set("a/3", "old"), ...entries.map(([key, value]) => memory.set(key, value))]);
      const firstPage = await memory.list({ prefix: "a/", limit: 2 });
      const secondPage = await memory.list({ prefix: "a/", after: firstPage.at(-1).key });
      return JSON.stringify([firstPage, secondPage, await memory.list("a%")].map((page) => page.map(Object.values)));
    });
    const run = await (await environment.open()).thread().send("go");
    await environment.expectCompleted(run, '[[["a/1",0],["a/2",null]],[["a/3",""]],[["a%",1]]]');
  });

  test("calls wait for the end of a store outage, in call order", async () => {
    const gate = createGate();
    const store = createUnreliableStore(createStore());
    const environment = createEnvironment(store, async (_input, ctx) => {
      await gate;
      const first = ctx.memory.set("city", "Oslo");
      await waitUntil(() => !store.failingMethod);
      await Promise.all([first, ctx.memory.set("city", "Rome")]);
      return ctx.memory.get("city");
    });
    const run = await startWaitingRun(await environment.open(), "working");
    store.failingMethod = "writeMemory";
    gate.release();
    await waitUntil(() => store.rejectionCount > 0);
    store.failingMethod = undefined;
    await environment.expectCompleted(run, "Rome");
  });
});
