import { describe, expect, test } from "vitest";
import { z } from "zod";
import { storeFactories } from "../support/runtime.ts";
import { createEnvironment, DAY_MS, HOUR_MS, START_TIME, startWaitingRun, waitForStatus } from "./environment.ts";

const askManager = async (_input, ctx) => {
  const isApproved = await ctx.approve("go", { title: "Refund?", role: "manager", timeout: "1d" });
  return `${isApproved} by ${ctx.answerTo("go")?.principal} at ${ctx.answerTo("go")?.at}`;
};

const NOT_FOUND = { code: "not_found" };

describe.each(Object.entries(storeFactories))("on the %s store", (_name, createStore) => {
  const raceApproval = (ctx, wait) => Promise.race([ctx.approve("go", { title: "Go?" }), wait.then(() => false)]);

  test.each([
    ["its timeout", (ctx) => ctx.approve("go", { title: "Go?", timeout: "1d" })],
    ["a racing timer", (ctx) => raceApproval(ctx, ctx.sleep("timer", "1d"))],
    ["a racing event", (ctx) => raceApproval(ctx, ctx.waitForEvent("event", { name: "withdrawn" }))],
    ["the timeout of a racing event", (ctx) => raceApproval(ctx, ctx.waitForEvent("e", { name: "e", timeout: "1h" }))],
  ])("an answer after %s loses, even before that is handled", async (_kind, approve) => {
    const environment = createEnvironment(createStore(), async (_input, ctx) => String(await approve(ctx)));
    const first = await environment.open();
    const { id } = await startWaitingRun(first, "paused");
    await first.close();
    const second = await environment.open({ resume: false });
    await second.sendEvent("withdrawn");
    environment.now += DAY_MS;
    const run = await second.run(id);
    await run.answer(run.view().questions[0].id, true).catch((error) => expect(error).toMatchObject(NOT_FOUND));
    await environment.expectCompleted(run, "false");
  });

  test("an answer one millisecond before the deadline wins", async () => {
    const environment = createEnvironment(createStore(), askManager);
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    environment.now += DAY_MS - 1;
    await runtime.answerApproval((await runtime.approvals()).items[0].id, true, { principal: "lead" });
    await environment.expectCompleted(run, `true by lead at ${START_TIME + DAY_MS - 1}`);
  });

  test("when one process answers as another expires the approval, the approver is told the run's outcome", async () => {
    const environment = createEnvironment(createStore(), askManager);
    const expiring = await environment.open();
    const answering = await environment.open({ resume: false, clock: () => START_TIME });
    const runs = await Promise.all(Array.from({ length: 20 }, () => startWaitingRun(expiring)));
    const { items } = await answering.approvals();
    environment.now += DAY_MS;
    const answerAll = (approvals) => approvals.map(({ id }) => answering.answerApproval(id, true));
    const earlyAnswers = answerAll(items.slice(0, 10));
    const expiry = Promise.any(earlyAnswers).then(() => expiring.processDueWork());
    const results = await Promise.allSettled([
      ...earlyAnswers,
      ...items.slice(10).map(async ({ id }) => {
        await Promise.any(earlyAnswers);
        return answering.answerApproval(id, true);
      }),
    ]);
    await expiry;
    for (const [index, { runId }] of items.entries()) {
      const run = runs.find(({ id }) => id === runId);
      const { status, reason } = results[index];
      if (status === "rejected") expect(reason).toMatchObject(NOT_FOUND);
      const expected = status === "fulfilled" ? `true by local at ${START_TIME}` : "false by undefined at undefined";
      await environment.expectCompleted(run, expected);
      expect(run.events().filter(({ type }) => type === "answered" || type === "withdrawn")).toHaveLength(1);
    }
  });

  test("a caller's question expires to undefined, and an invalid answer does not extend its deadline", async () => {
    const environment = createEnvironment(createStore(), async (_input, ctx) =>
      String(await ctx.ask("count", { prompt: "How many?", schema: z.number(), timeout: "2h" })),
    );
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime, "paused");
    environment.now += HOUR_MS;
    await run.answer(run.view().questions[0].id, "many");
    expect((await run.settled()).questions).toMatchObject([{ expiresAt: START_TIME + 2 * HOUR_MS }]);
    expect(await environment.listWorkItems(run)).toHaveLength(1);
    await environment.advanceTime(HOUR_MS, runtime);
    await environment.expectCompleted(run, "undefined");
  });

  test("only the holder of a role can answer its approval, once", async () => {
    const environment = createEnvironment(createStore(), askManager);
    const runtime = await environment.open();
    const run = await waitForStatus(await runtime.thread({ principal: "customer" }).send("go"), "suspended");
    const { question } = run.events().find(({ type }) => type === "escalated");
    await expect(run.answer(question.id, true)).rejects.toMatchObject(NOT_FOUND);
    await expect(run.answer(question.id, true, { role: "manager" })).rejects.toMatchObject(NOT_FOUND);
    expect((await runtime.approvals({ roles: ["clerk"] })).items).toEqual([]);
    expect((await runtime.approvals({ roles: [] })).items).toEqual([]);
    const [approval] = (await runtime.approvals({ roles: ["manager"] })).items;
    expect(approval).toMatchObject({ title: "Refund?", principal: "customer", expiresAt: START_TIME + DAY_MS });
    await expect(runtime.answerApproval(approval.id, true, { roles: ["clerk"] })).rejects.toMatchObject(NOT_FOUND);
    const answers = await Promise.allSettled([
      runtime.answerApproval(approval.id, true, { principal: "lead", roles: ["manager"] }),
      runtime.answerApproval(approval.id, false, { principal: "other", roles: ["manager"] }),
    ]);
    expect(answers).toMatchObject([{ status: "fulfilled" }, { reason: NOT_FOUND }]);
    expect(await run.settled()).toMatchObject({ text: `true by lead at ${START_TIME}`, exchanges: [] });
  });

  test("a role's question is listed again with a hint after an invalid answer", async () => {
    const environment = createEnvironment(createStore(), async (_input, ctx) =>
      String(await ctx.ask("amount", { prompt: "Amount?", schema: z.number(), role: "manager" })),
    );
    const runtime = await environment.open();
    const run = await startWaitingRun(runtime);
    await runtime.answerApproval((await runtime.approvals()).items[0].id, "much");
    await waitForStatus(run, "suspended");
    const { items } = await runtime.approvals();
    expect(items).toMatchObject([{ kind: "question", hint: expect.stringContaining("number") }]);
    await runtime.answerApproval(items[0].id, 7);
    await environment.expectCompleted(run, "7");
  });

  test("pages list each open approval once, and none that was cancelled or has expired", async () => {
    const environment = createEnvironment(createStore(), askManager);
    const runtime = await environment.open();
    const [cancelled, ...runs] = await Promise.all(Array.from({ length: 6 }, () => startWaitingRun(runtime)));
    await cancelled.cancel();
    const runIds = [];
    let page: string | undefined;
    do {
      const { items, next } = await runtime.approvals({ limit: 2, page });
      runIds.push(...items.map(({ runId }) => runId));
      page = next;
    } while (page);
    expect(runIds.toSorted()).toEqual(runs.map(({ id }) => id).toSorted());
    const [{ id }] = (await runtime.approvals()).items;
    environment.now += DAY_MS;
    expect(await runtime.approvals()).toEqual({ items: [] });
    await expect(runtime.answerApproval(id, true)).rejects.toMatchObject(NOT_FOUND);
  });
});
