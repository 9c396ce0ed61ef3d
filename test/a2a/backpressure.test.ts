import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { a2aHandler } from "../../src/protocols/a2a/index.ts";
import { createA2ARpcClient, getTaskText, reduceToTask } from "../support/a2a-wire.ts";
import { openRuntime } from "../support/runtime.ts";
import { NON_BLOCKING } from "./fixture.ts";

test("a large snapshot is written with backpressure, so the response buffer stays bounded", async () => {
  const largeText = "x".repeat(12_000_000);
  const handler = a2aHandler(await openRuntime(() => largeText));
  let maxBufferedLength = 0;
  const server = createServer((request, response) => {
    for (const name of ["write", "end"]) {
      const originalMethod = response[name].bind(response);
      response[name] = (text) => {
        maxBufferedLength = Math.max(maxBufferedLength, response.writableLength + text.length);
        return originalMethod(text);
      };
    }
    handler.request(request, response);
  });
  onTestFinished(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const rpc = createA2ARpcClient(`http://127.0.0.1:${server.address().port}`);
  const { id } = await rpc.send("go", {}, NON_BLOCKING);
  const events = await Array.fromAsync(
    rpc.stream("SubscribeToTask", { id }, { headers: { "last-event-id": "unknown" } }),
  );
  expect(getTaskText(reduceToTask(events)) === largeText).toBe(true);
  expect(maxBufferedLength).toBeLessThan(2_000_000);
});
