import { expect, test, vi } from "vitest";
import { z } from "zod";
import { memoryStore } from "../../src/index.ts";
import { tool } from "../../src/tools/index.ts";
import { openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createToolCallAgent, finishRun, startRun } from "./fixtures.ts";

const createRefundTool = (approval, run = () => "refunded") =>
  tool({ description: "", input: z.object({ amount: z.number() }), approval, run });

test.each([["1h"], [3_600_000], [Temporal.Duration.from({ hours: 1 })]])(
  "an approval with the timeout %s expires after a restart, and the model is told",
  async (timeout) => {
    const runSpy = vi.fn();
    const toolAgent = createToolCallAgent({ refund: createRefundTool({ timeout }, runSpy) });
    const store = memoryStore();
    const first = await openRuntime(toolAgent, { store, clock: () => 0 });
    const started = await first.thread().send(JSON.stringify([["refund", { amount: 1 }]]));
    expect((await started.settled()).questions).toMatchObject([{ expiresAt: 3_600_000 }]);
    await first.close();

    const second = await openRuntime(toolAgent, { store, clock: () => 3_600_000 });
    await second.processDueWork();
    const run = await second.run(started.id);
    expect(await finishRun(run)).toMatchObject([{ failed: true, content: expect.stringContaining("expired") }]);
    expect(run.view().tools).toMatchObject([{ status: "failed" }]);
    expect(runSpy).not.toHaveBeenCalled();
  },
);

test("a refusal before the timeout is not reported as an expiry", async () => {
  const { run } = await startRun({ refund: createRefundTool({ timeout: "1h" }) }, [["refund", { amount: 1 }]]);
  expect(await finishRun(run, false)).toMatchObject([{ content: "The user refused this call, and it did not run." }]);
});

test("the function form chooses a role for each call, and only its holders answer", async () => {
  const refund = createRefundTool(async ({ amount }) => amount > 50 && { role: "manager" });
  const runtime = await openRuntime(createToolCallAgent({ refund }));
  const run = await runtime.thread().send(JSON.stringify([1, 60, 70].map((amount) => ["refund", { amount }])));
  await waitUntil(() => run.status === "suspended");
  expect(run.view().questions).toEqual([]);
  const { items } = await runtime.approvals({ roles: ["manager"] });
  expect(items).toHaveLength(2);
  for (const { id, payload } of items) await runtime.answerApproval(id, payload.input.amount === 60);
  expect((await finishRun(run)).map(({ content }) => content)).toEqual([
    "refunded",
    "refunded",
    'An approver with the role "manager" refused this call, and it did not run.',
  ]);
});

test("invalid options are rejected by tool(), or fail the call if a function returns them", async () => {
  expect(() => createRefundTool({ timeout: "soon" })).toThrow(/"soon".*approval\.timeout/);
  expect(() => createRefundTool({ role: "" })).toThrow("approval.role");
  const runSpy = vi.fn();
  const refund = createRefundTool(() => ({ timeout: -1 }), runSpy);
  const { run } = await startRun({ refund }, [["refund", { amount: 1 }]]);
  expect(await finishRun(run)).toMatchObject([{ failed: true, content: expect.stringContaining("approval.timeout") }]);
  expect(runSpy).not.toHaveBeenCalled();
});
