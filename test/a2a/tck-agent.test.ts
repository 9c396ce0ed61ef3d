import { expect, test } from "vitest";
import { buildUserMessage, getTaskState } from "../support/a2a-wire.ts";
import { startA2AServer } from "./fixture.ts";
import tckAgent from "./tck-agent.ts";

test("the messageId prefix selects the TCK scenario, including in follow-up messages", async () => {
  const { rpc } = await startA2AServer(tckAgent);
  const runScenario = (prefix, taskId?) => rpc.send("any", { messageId: `${prefix}-1`, taskId });
  const { id } = await runScenario("tck-input-required");
  expect(getTaskState(await runScenario("tck-input-required", id))).toBe("input-required");
  expect((await runScenario("tck-artifact-file-url", id)).artifacts[0].parts).toMatchObject([
    { url: expect.any(String) },
  ]);
  expect((await runScenario("tck-complete-task")).status.message.parts).toEqual([{ text: "Hello from TCK" }]);
  const directReply = await rpc.getResult("SendMessage", {
    message: buildUserMessage("any", { messageId: "tck-message-response" }),
  });
  expect(directReply.message.parts).toEqual([{ text: "Direct message response" }]);
});
