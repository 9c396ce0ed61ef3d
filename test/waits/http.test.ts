import { expect, onTestFinished, test } from "vitest";
import { agent, memoryStore } from "../../src/index.ts";
import { serve, tokens } from "../../src/server/index.ts";
import { NON_BLOCKING } from "../a2a/fixture.ts";
import { createA2ARpcClient, getTaskState } from "../support/a2a-wire.ts";
import { createRecordingLogger } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";

const desk = agent({
  name: "desk",
  async run({ text }, ctx) {
    if (text === "event")
      return JSON.stringify(await ctx.waitForEvent("paid", { name: "order/7 paid", timeout: "1h" }));
    if (text === "question") return ctx.ask("code", { prompt: "Which code?", role: "manager" });
    const isApproved = await ctx.approve("refund", { title: "Refund?", role: "manager" });
    return JSON.stringify([isApproved, ctx.answerTo("refund").principal, ctx.answerTo("refund").parts[0].data.comment]);
  },
});

const getHeaders = (name) => ({ authorization: `Bearer ${name}-secret-0123456789`, "a2a-version": "1.0" });

async function startDesk(limits = {}) {
  const tokenList = ["customer", "lead", "ops"].map((name) => `${name}:${name}-secret-0123456789`).join();
  const authenticate = tokens(tokenList, { roles: "lead:manager,ops:operator" });
  const server = await serve(desk, { store: memoryStore(), logger: createRecordingLogger(), authenticate, limits });
  onTestFinished(() => server.close({ graceMs: 0 }));
  const rpc = createA2ARpcClient(server.url, getHeaders("customer"));
  const request = (name, path, body = undefined, headers = {}) =>
    fetch(server.url + path, {
      method: body === undefined ? "GET" : "POST",
      body,
      headers: { ...getHeaders(name), ...headers },
    });
  async function startSuspendedTask(text) {
    const { id } = await rpc.send(text, {}, NON_BLOCKING);
    const run = await server.runtime.run(id, "customer");
    await waitUntil(() => run.status === "suspended");
    return run;
  }
  return { rpc, request, startSuspendedTask };
}

test("an operator's event wakes a task, which A2A shows and lists as working", async () => {
  const { rpc, request, startSuspendedTask } = await startDesk();
  const run = await startSuspendedTask("event");
  expect(getTaskState(await rpc.get(run.id))).toBe("working");
  const { result } = await rpc.call("ListTasks", { status: "TASK_STATE_WORKING" });
  expect(result).toMatchObject({ totalSize: 1, tasks: [{ id: run.id }] });
  expect(await (await request("ops", "/metrics")).text()).toMatch(/^graphport_work_scheduled 1$/m);

  const path = `/events/${encodeURIComponent("order/7 paid")}`;
  expect((await request("customer", path, "{}")).status).toBe(403);
  const response = await request("ops", path, '\uFEFF{"amount": 5}\r\n', { "idempotency-key": "k" });
  expect([response.status, await response.json()]).toEqual([202, { status: "delivered", waiterCount: 1 }]);
  expect((await run.settled()).text).toBe('{"amount":5}');
  expect(await (await request("ops", path, "1", { "idempotency-key": "k" })).json()).toMatchObject({
    status: "duplicate",
  });
});

test.each([
  ["/events/a", "{", 400, "not JSON"],
  ["/events/%E0", "{}", 400, "%E0"],
  ["/events/a%0Ab", "{}", 400, "event's name"],
  ["/events/a", "[".repeat(1000), 400, "nesting"],
  ["/events/a", JSON.stringify("x".repeat(200)), 413, "maxEventBytes"],
  ["/events/a", undefined, 405, "POST"],
  ["/approvals?limit=0", undefined, 400, "limit"],
  ["/approvals?page=x", undefined, 400, "page token"],
  ["/approvals/x", '{"approved": "yes"}', 400, "approved"],
  ["/approvals/x", '{"approved": true}', 404, "no open approval"],
])("%s with a bad request is refused, with the cause", async (path, body, status, cause) => {
  const { request } = await startDesk({ maxEventBytes: 100 });
  const response = await request("ops", path, body);
  expect([response.status, (await response.json()).error.message]).toEqual([status, expect.stringContaining(cause)]);
});

test("an approval for a role is listed and answered only for that role, once", async () => {
  const { request, startSuspendedTask } = await startDesk();
  const run = await startSuspendedTask("approval");
  const listApprovals = async (name) => (await (await request(name, "/approvals")).json()).items;
  expect([await listApprovals("customer"), await listApprovals("ops")]).toEqual([[], []]);
  const [approval] = await listApprovals("lead");
  expect(approval).toMatchObject({ title: "Refund?", role: "manager", principal: "customer", runId: run.id });
  const answerAs = async (name) =>
    (await request(name, `/approvals/${approval.id}`, '{"approved":true,"comment":"ok"}')).status;
  expect([await answerAs("customer"), await answerAs("lead"), await answerAs("lead")]).toEqual([404, 200, 404]);
  expect((await run.settled()).text).toBe('[true,"lead","ok"]');
});

test("questions for a role are paged, and take a value", async () => {
  const { request, startSuspendedTask } = await startDesk();
  const runs = [await startSuspendedTask("question"), await startSuspendedTask("question")];
  const firstPage = await (await request("lead", "/approvals?limit=1")).json();
  const secondPage = await (await request("lead", `/approvals?limit=1&page=${firstPage.next}`)).json();
  const items = [...firstPage.items, ...secondPage.items];
  expect([items.length, secondPage.next]).toEqual([2, undefined]);
  for (const { id, runId } of items) await request("lead", `/approvals/${id}`, JSON.stringify({ value: runId }));
  for (const run of runs) expect((await run.settled()).text).toBe(run.id);
});
