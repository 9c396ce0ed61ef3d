import { expect, test } from "vitest";
import { GraphportError, memoryStore, type Store } from "../../src/index.ts";
import { tracing } from "../../src/ops/index.ts";
import { createGate } from "../support/runtime.ts";
import { createAdderAgent, PROMPT, startObservedServer } from "./fixture.ts";

test("metrics count runs, nodes, model and tool calls, tokens and commits, and require credentials", async () => {
  const { url, sendMessage, scrapeMetrics } = await startObservedServer(await createAdderAgent());
  await sendMessage();
  const text = await scrapeMetrics();
  expect(text.split("\n")).toEqual(
    expect.arrayContaining([
      'graphport_run_duration_seconds_count{name="adder",outcome="completed"} 1',
      'graphport_node_duration_seconds_count{name="model",outcome="completed"} 2',
      'graphport_model_call_duration_seconds_count{name="stand-in",outcome="completed"} 2',
      'graphport_tool_call_duration_seconds_count{name="add",outcome="completed"} 1',
      'graphport_model_tokens_total{name="stand-in",type="input"} 22',
      'graphport_model_tokens_total{name="stand-in",type="output"} 14',
      expect.stringMatching(/^graphport_commit_duration_seconds_count\{name="store",outcome="completed"\} [1-9]/),
      expect.stringMatching(/^process_resident_memory_bytes \d/),
    ]),
  );
  expect(text).not.toContain(PROMPT);
  expect((await fetch(`${url}/metrics`)).status).toBe(401);
});

test("each execution of a run is counted once, with its outcome", async () => {
  const gate = createGate();
  const { runtime, scrapeMetrics } = await startObservedServer(async ({ text }, ctx) => {
    if (text === "fail") throw new Error("no");
    await (text === "ask" ? ctx.ask("q", { prompt: "?" }) : gate);
  });
  const blockedRun = await runtime.thread().send("block");
  await runtime.thread({ id: blockedRun.threadId }).send("block");
  await (await runtime.thread().send("fail")).settled();
  const pausedRun = await runtime.thread().send("ask");
  await pausedRun.answer((await pausedRun.settled()).questions[0].id, "yes");
  await pausedRun.settled();
  await blockedRun.cancel();
  await runtime.thread({ id: blockedRun.threadId }).send("block");
  const lines = (await scrapeMetrics())
    .split("\n")
    .filter((line) => /^graphport_run(s_|_duration_seconds_count)/.test(line));
  expect(lines.map((line) => line.replace(/.*(outcome="|runs_)(\w+)\S*/, "$2")).sort()).toEqual([
    "backlog 0",
    "cancelled 1",
    "completed 1",
    "internal 1",
    "paused 1",
    "waiting 1",
    "working 1",
  ]);
});

test('names after the first 200 of a kind share the label "other"', async () => {
  const { sendMessage, scrapeMetrics } = await startObservedServer((_input, ctx) => {
    for (let call = 0; call < 600; call++)
      ctx.observation.begin({ kind: "tool", name: `t${call % 300}` }).end("completed");
  });
  await sendMessage();
  const counts = (await scrapeMetrics()).match(/^graphport_tool_call_duration_seconds_count.*/gm);
  expect(counts).toHaveLength(201);
  expect(counts[0]).toContain('{name="t0",outcome="completed"} 2');
  expect(counts[200]).toContain('{name="other",outcome="completed"} 200');
});

test("/readyz needs no credentials, and fails while the store fails or hangs and once the runtime closes", async () => {
  let queryStore: () => Promise<undefined> = async () => undefined;
  const store: Store = {
    connect: async (options) => ({ ...(await memoryStore().connect(options)), assertWritable: () => queryStore() }),
  };
  const { runtime, url } = await startObservedServer(() => "", { store });
  const readStatus = async () => (await fetch(`${url}/readyz`)).status;
  expect(await readStatus()).toBe(200);
  queryStore = () => Promise.reject(new GraphportError("unavailable", "The store is unreachable."));
  expect(await readStatus()).toBe(503);
  const queryGate = createGate<undefined>();
  queryStore = () => queryGate;
  expect(await readStatus()).toBe(503);
  queryGate.release(undefined);
  expect(await readStatus()).toBe(200);
  await runtime.close();
  expect(await readStatus()).toBe(503);
});

test("with no SDK registered there is no tracing observer", async () => {
  expect(await tracing()).toBeUndefined();
});
