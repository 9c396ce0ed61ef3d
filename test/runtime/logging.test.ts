import { expect, test } from "vitest";
import { GraphportError } from "../../src/index.ts";
import { createRecordingLogger, openRuntime } from "../support/runtime.ts";

test("a failed run is logged at info level with its ids and reason, a completed run at debug level", async () => {
  const logger = createRecordingLogger({ debug: true });
  const runtime = await openRuntime(
    ({ text }) => {
      if (text === "fail") throw new GraphportError("unavailable", "The index is down.");
    },
    { logger },
  );
  async function collectLogLines(text: string) {
    const run = await runtime.thread({ id: "t" }).send(text);
    await run.settled();
    return logger.lines.filter(({ fields }) => fields.runId === run.id);
  }
  const workingLine = { level: "debug", message: "Run working" };
  expect(await collectLogLines("pass")).toMatchObject([workingLine, { level: "debug", message: "Run completed" }]);
  const fields = { threadId: "t", code: "unavailable", reason: "The index is down." };
  expect(await collectLogLines("fail")).toMatchObject([workingLine, { level: "info", message: "Run failed", fields }]);
});
