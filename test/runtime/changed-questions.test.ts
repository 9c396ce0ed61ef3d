import { expect, test, vi } from "vitest";
import { openRuntime } from "../support/runtime.ts";
import { answerAndSettle, filterEvents, startPausedRun } from "./helpers.ts";

const createApprover = (request) => async (_input, ctx) => String(await ctx.approve("pay", request));
const createAsker = (request) => async (_input, ctx) => String(await ctx.ask("pay", request));

const APPROVAL = { title: "Pay?", input: { amount: 5, to: "ann" } };
const QUESTION = { prompt: "Pay?", payload: { amount: 5 }, jsonSchema: { type: "boolean" } };

test.each([
  ["an approval's title", createApprover(APPROVAL), createApprover({ ...APPROVAL, title: "Pay 5000?" })],
  ["an approval's input", createApprover(APPROVAL), createApprover({ ...APPROVAL, input: { amount: 5000 } })],
  ["an approval's locations", createApprover(APPROVAL), createApprover({ ...APPROVAL, locations: [{ path: "/a" }] })],
  ["an approval's `remember`", createApprover(APPROVAL), createApprover({ ...APPROVAL, remember: "pay" })],
  ["a question's prompt", createAsker(QUESTION), createAsker({ ...QUESTION, prompt: "Pay 5000?" })],
  ["a question's payload", createAsker(QUESTION), createAsker({ ...QUESTION, payload: { amount: 5000 } })],
  ["a question's schema", createAsker(QUESTION), createAsker({ ...QUESTION, jsonSchema: { title: "Refuse?" } })],
  ["a question's kind", createAsker({ prompt: "Pay?" }), createApprover({ title: "Pay?" })],
])("a change of %s discards the answer and asks again under a new id", async (_name, oldAgent, newAgent) => {
  const { questions, restart } = await startPausedRun(oldAgent);
  const run = await restart(newAgent);
  const view = await answerAndSettle(run, true);
  expect(view).toMatchObject({ status: "paused", text: "", questions: [{ hint: expect.stringContaining("changed") }] });
  await expect(run.answer(questions[0].id, true)).rejects.toMatchObject({ code: "not_found" });
  expect(await answerAndSettle(await restart(newAgent), false)).toMatchObject({ status: "completed", text: "false" });
});

test("the order of properties and undefined properties are not changes", async () => {
  const { restart } = await startPausedRun(createApprover(APPROVAL));
  const run = await restart(createApprover({ input: { to: "ann", amount: 5 }, kind: undefined, title: "Pay?" }));
  expect((await answerAndSettle(run, true)).text).toBe("true");
});

test("a rollback does not revive the answer to a replaced question", async () => {
  const { restart } = await startPausedRun(createApprover({ title: "Pay 5?" }));
  await answerAndSettle(await restart(createApprover({ title: "Pay 5000?" })), true);
  const run = await restart(createApprover({ title: "Pay 5?" }));
  expect((await answerAndSettle(run, true)).questions).toMatchObject([{ prompt: "Pay 5?" }]);
  expect((await answerAndSettle(run, true)).tools).toMatchObject([
    { title: "Pay 5?", status: "failed" },
    { title: "Pay 5000?", status: "failed" },
    { title: "Pay 5?", status: "completed" },
  ]);
});

test("an unanswered question that changed is withdrawn, and a parallel answer is kept", async () => {
  const createPayer = (amount) => async (_input, ctx) => {
    const approvals = [ctx.approve("fee", { title: "Fee?" }), ctx.approve("pay", { title: `Pay ${amount}?` })];
    return String(await Promise.all(approvals));
  };
  const { questions, restart } = await startPausedRun(createPayer(5));
  const run = await restart(createPayer(5000));
  expect((await answerAndSettle(run, true)).questions).toMatchObject([{ prompt: "Pay 5000?" }]);
  expect(filterEvents(run, "withdrawn")).toMatchObject([{ id: questions[1].id }]);
  await expect(run.answer(questions[1].id, true)).rejects.toMatchObject({ code: "not_found" });
  expect((await answerAndSettle(run, false)).text).toBe("true,false");
});

test("a changed question shows the new text that precedes it, and repeats no earlier text or step", async () => {
  const quote = vi.fn();
  const createPayer = (amount) => async (_input, ctx) => {
    ctx.say("Hello. ");
    await ctx.step("quote", quote);
    ctx.say(`Total ${amount}. `);
    await ctx.approve("pay", { title: `Pay ${amount}?` });
    ctx.say(`Paid ${amount}.`);
  };
  const { restart } = await startPausedRun(createPayer(5));
  await answerAndSettle(await restart(createPayer(5000)), true);
  const view = await answerAndSettle(await restart(createPayer(5000)), true);
  expect(view.text).toBe("Hello. Total 5. Total 5000. Paid 5000.");
  expect(quote).toHaveBeenCalledTimes(1);
});

test('each use of "always allow" is stored once, and replay keeps it after the permission is revoked', async () => {
  const { run, restart, getThread } = await startPausedRun(async (_input, ctx) => {
    const decisions = [];
    for (const key of ["a", "b", "c"]) decisions.push(await ctx.approve(key, { title: key, remember: "pay" }));
    await ctx.ask("last", { prompt: "Last?" });
    return String(decisions);
  });
  await run.answer(run.view().questions[0].id, true, { always: true });
  await run.settled();
  await getThread().configure({ allowed: [] });
  const resumedRun = await restart();
  expect((await answerAndSettle(resumedRun, "ok")).text).toBe("true,true,true");
  expect(filterEvents(resumedRun, "allowed").map(({ question }) => question.prompt)).toEqual(["b", "c"]);
});

test('"always allow" does not replace an earlier refusal on replay', async () => {
  const { run, restart } = await startPausedRun(async (_input, ctx) => {
    const decisions = [];
    for (const key of ["a", "b"]) decisions.push(await ctx.approve(key, { title: key, remember: "pay" }));
    return String(decisions);
  });
  await answerAndSettle(run, false);
  const resumedRun = await restart();
  await resumedRun.answer(resumedRun.view().questions[0].id, true, { always: true });
  expect((await resumedRun.settled()).text).toBe("false,true");
});

test('an approval that "always allow" grants does not pause the run', async () => {
  const runtime = await openRuntime(createApprover({ title: "Pay?", remember: "pay" }));
  const run = await runtime.thread().send("go", { settings: { allowed: ["pay"] } });
  expect(await run.settled()).toMatchObject({ status: "completed", tools: [{ title: "Pay?", status: "completed" }] });
});
