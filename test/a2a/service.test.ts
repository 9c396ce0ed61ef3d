import { expect, test } from "vitest";
import { A2AService } from "../../src/protocols/a2a/service.ts";
import { buildUserMessage, getTaskText } from "../support/a2a-wire.ts";
import { createGate, openRuntime } from "../support/runtime.ts";

test("a blocking send stops waiting when its signal aborts, and its task continues", async () => {
  const started = createGate();
  const finished = createGate<string>();
  const runtime = await openRuntime(() => {
    started.release();
    return finished;
  });
  const service = new A2AService(runtime, {});
  const controller = new AbortController();
  const context = { principal: "ann", roles: [], headers: {}, signal: controller.signal };
  const response = service.sendMessage({ message: buildUserMessage("go") }, context).catch((error) => error);
  await started;
  controller.abort();
  const error = await response;
  expect(error).toMatchObject({ reason: "UNAVAILABLE", taskId: expect.any(String) });
  finished.release("done");
  await expect.poll(async () => getTaskText(await service.getTask({ id: error.taskId }, context))).toBe("done");
});
