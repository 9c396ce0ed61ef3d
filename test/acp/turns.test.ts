import { describe, expect, test } from "vitest";
import { agent, END, GraphportError, graph, START, value } from "../../src/index.ts";
import { selectPermissionOption, serveOverStdio, TRANSPORTS } from "../support/acp-clients.ts";
import { createGate, createRecordingLogger } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError, echoAgent, rejectOnAbort, startSession } from "./fixture.ts";

describe.each(TRANSPORTS)("a turn over %s", (_, serve) => {
  test("sends one update per chunk under one message id, then the response", async () => {
    const words = Array.from({ length: 300 }, (_, index) => `w${index}é\n`);
    const { client, id } = await startSession(serve, (_, ctx) => words.forEach(ctx.say));
    expect(await client.prompt(id, "go")).toBe("end_turn");
    const chunks = client.getUpdates(id, "agent_message_chunk");
    expect(chunks.map(({ content }) => content.text)).toEqual(words);
    expect(new Set(chunks.map(({ messageId }) => messageId)).size).toBe(1);
    expect(client.received.at(-1).result).toEqual({ stopReason: "end_turn" });
  });

  test("sends thoughts, plans, tool calls, artifacts and usage", async () => {
    const { client, id } = await startSession(serve, (_, ctx) => {
      ctx.think("hm");
      ctx.plan([{ text: "edit", status: "running" }]);
      const content = [
        { type: "diff", path: "a.ts", newText: "b" },
        { type: "terminal", id: "t" },
      ] as const;
      ctx.tool("edit", { title: "Edit", kind: "edit", content, locations: [{ path: "a.ts", line: 3 }] });
      ctx.say("Done.");
      ctx.artifact({
        parts: [
          { type: "data", data: { n: 1 } },
          { type: "file", base64: "AA==", mediaType: "image/png" },
        ],
      });
      ctx.usage({ inputTokens: 7, outputTokens: 3, contextSize: 100, cost: { amount: 2, currency: "USD" } });
    });
    await client.prompt(id, "go");
    expect(client.getUpdates(id).slice(1)).toMatchObject([
      { sessionUpdate: "agent_thought_chunk", content: { text: "hm" } },
      { sessionUpdate: "plan", entries: [{ content: "edit", status: "in_progress", priority: "medium" }] },
      {
        sessionUpdate: "tool_call",
        status: "in_progress",
        content: [{ type: "diff", path: "/work/a.ts" }],
        locations: [{ path: "/work/a.ts", line: 3 }],
      },
      { content: { text: "Done." } },
      { content: { text: '\n\n```json\n{\n  "n": 1\n}\n```\n' } },
      { content: { type: "image", data: "AA==" } },
      { sessionUpdate: "usage_update", used: 10, size: 100, cost: { amount: 2 } },
      { sessionUpdate: "tool_call_update", status: "completed" },
    ]);
    await client.prompt(id, "again");
    expect(client.getUpdates(id, "usage_update")[1].cost.amount).toBe(4);
    expect(new Set(client.getUpdates(id, "tool_call").map(({ toolCallId }) => toolCallId)).size).toBe(2);
  });

  test.each([
    [{ session: { notices: {} } }, [{ severity: "info", title: "Reading" }]],
    [{}, []],
  ])("sends progress only as a live notice, with capabilities %j", async (capabilities, expectedNotices) => {
    const { client, id } = await startSession(serve, (_, ctx) => ["Reading", ""].forEach(ctx.progress), {
      capabilities,
    });
    await client.prompt(id, "go");
    await client.load(id);
    expect([client.getUpdates(id, "notice"), client.getText(id)]).toMatchObject([expectedNotices, ""]);
  });

  test("rounds a fractional token count", async () => {
    const { client, id } = await startSession(serve, (_, ctx) =>
      ctx.usage({ inputTokens: 1.25, outputTokens: 2, contextSize: 9 }),
    );
    await client.prompt(id, "go");
    expect(client.getUpdates(id, "usage_update")).toMatchObject([{ used: 3, size: 9 }]);
  });

  test("accepts every content block type, and replays it on session/load", async () => {
    const prompt = [
      { type: "text", text: "look" },
      { type: "image", data: "AA==", mimeType: "image/png" },
      { type: "audio", data: "AQ==", mimeType: "audio/wav" },
      { type: "resource_link", uri: "file:///a", name: "a" },
      { type: "resource", resource: { uri: "file:///b", text: "unsaved" } },
      { type: "resource", resource: { uri: "file:///c", blob: "Ag==" } },
    ];
    const { client, id } = await startSession(serve, ({ parts }) => JSON.stringify(parts[4]));
    await client.prompt(id, prompt);
    expect(JSON.parse(client.getText(id))).toEqual({ type: "file", url: "file:///b", text: "unsaved" });
    await client.load(id);
    expect(client.getUpdates(id, "user_message_chunk").map(({ content }) => content)).toEqual(prompt);
  });

  test("rejects a content type that the agent does not accept", async () => {
    const { client, id } = await startSession(serve, agent({ name: "plain", accepts: ["text/plain"], run: echoAgent }));
    expect(client.initializeResult.agentCapabilities.promptCapabilities).toMatchObject({ image: false, audio: false });
    const image = [{ type: "image", data: "AA==", mimeType: "image/png" }];
    await expect(client.prompt(id, image)).rejects.toMatchObject({ code: -32602 });
  });

  test("that is cancelled twice gets one cancelled response, although its node throws an abort error", async () => {
    const { client, id } = await startSession(serve, echoAgent);
    const turn = client.prompt(id, "wait");
    await waitUntil(() => client.getText(id));
    void client.cancel(id);
    void client.cancel(id);
    const nextTurn = client.prompt(id, "next");
    expect([await turn, await nextTurn]).toEqual(["cancelled", "end_turn"]);
    expect(client.received.filter(({ result }) => result?.stopReason === "cancelled")).toHaveLength(1);
  });

  test("is cancelled by a session/cancel or $/cancel_request that immediately follows the prompt", async () => {
    const { client, id } = await startSession(serve, echoAgent);
    const firstTurn = client.prompt(id, "wait");
    void client.cancel(id);
    expect(await firstTurn).toBe("cancelled");
    const abortController = new AbortController();
    const secondTurn = client.prompt(id, "wait", { cancellationSignal: abortController.signal });
    abortController.abort();
    expect(await secondTurn).toBe("cancelled");
  });

  test("ignores an earlier cancel, except before the first prompt with preArmedCancel", async () => {
    for (const preArmedCancel of [false, true]) {
      const { client, id } = await startSession(serve, echoAgent, { server: { preArmedCancel } });
      await client.cancel(id);
      expect(await client.prompt(id, "one")).toBe(preArmedCancel ? "cancelled" : "end_turn");
      await client.cancel(id);
      expect(await client.prompt(id, "two")).toBe("end_turn");
    }
  });

  test("that fails, even with an AbortError, returns an error and only logs the cause", async () => {
    const logger = createRecordingLogger();
    const run = ({ text }) => {
      throw text === "missing"
        ? new GraphportError("not_found", "No\nfile.")
        : new DOMException("secret", "AbortError");
    };
    const { client, id } = await startSession(serve, run, { runtime: { logger } });
    await expect(client.prompt(id, "go")).rejects.toMatchObject(buildExpectedError("internal"));
    await expect(client.prompt(id, "missing")).rejects.toMatchObject({
      ...buildExpectedError("not_found"),
      message: "No file.",
    });
    expect(JSON.stringify(client.received)).not.toContain("secret");
    expect(logger.lines[0].fields.err).toMatchObject({ message: "secret" });
  });

  test("maps a rejection, ctx.stopReason and the step limit to stop reasons", async () => {
    const testGraph = graph({ n: value(0) })
      .nodes({
        act(_, ctx) {
          if (ctx.input.text === "no") throw new GraphportError("rejected", "Not that.");
          if (ctx.input.text === "long") ctx.stopReason("max_tokens");
          return { n: ctx.input.text === "loop" ? 1 : 0 };
        },
      })
      .edges({ [START]: "act", act: ({ n }) => (n ? "act" : END) });
    const { client, id } = await startSession(serve, agent({ name: "a", graph: testGraph }), {
      runtime: { limits: { maxSteps: 5 } },
    });
    expect(await client.prompt(id, "no")).toBe("refusal");
    expect(client.getText(id)).toContain("Not that.");
    expect(await client.prompt(id, "long")).toBe("max_tokens");
    expect(await client.prompt(id, "loop")).toBe("max_turn_requests");
  });

  test("starts a new message for a retried attempt, and replays only the last attempt", async () => {
    let attemptCount = 0;
    const flaky = (_, ctx) => {
      attemptCount++;
      ctx.say(`try ${attemptCount}`);
      if (attemptCount === 1) throw new GraphportError("unavailable", "Again.");
    };
    const testGraph = graph({})
      .nodes({ flaky }, { flaky: { retry: { attempts: 2, delayMs: 1 } } })
      .edges({ [START]: "flaky", flaky: END });
    const { client, id } = await startSession(serve, agent({ name: "a", graph: testGraph }));
    await client.prompt(id, "go");
    const [first, second] = client.getUpdates(id, "agent_message_chunk");
    expect(first.messageId).not.toBe(second.messageId);
    await client.load(id);
    expect(client.getText(id)).toBe("try 1try 2try 2");
  });

  test("is rejected when its session is busy or the connection has reached maxPrompts", async () => {
    const { client, id } = await startSession(serve, echoAgent, { server: { maxPrompts: 1 } });
    const turn = client.prompt(id, "wait");
    await waitUntil(() => client.getText(id));
    const otherId = await client.newSession();
    await expect(client.prompt(id, "hi")).rejects.toMatchObject(buildExpectedError("busy"));
    await expect(client.prompt(otherId, "hi")).rejects.toMatchObject(buildExpectedError("overloaded"));
    await client.cancel(id);
    await turn;
    expect(await client.prompt(otherId, "hi")).toBe("end_turn");
  });

  test("ends as cancelled when the runtime closes", async () => {
    const runStarted = createGate();
    const { client, id, runtime } = await startSession(serve, (_, ctx) => {
      runStarted.release();
      return rejectOnAbort(ctx.signal);
    });
    const turn = client.prompt(id, "go");
    await runStarted;
    await runtime.close({ graceMs: 0 });
    expect(await turn).toBe("cancelled");
    await expect(client.prompt(id, "go")).rejects.toMatchObject(buildExpectedError("unavailable"));
  });

  test("joins a surrogate pair that is split across chunks", async () => {
    const { client, id } = await startSession(serve, (_, ctx) => "a😀b".split("").forEach(ctx.say));
    await client.prompt(id, "go");
    expect(client.getUpdates(id, "agent_message_chunk").map(({ content }) => content.text)).toEqual(["a", "😀", "b"]);
  });

  test("replaces a lone surrogate with U+FFFD", async () => {
    const malformedText = `${"😀".slice(0, 1)} \\ud83d`;
    const run = async (_, ctx) => ((await ctx.approve("a", { title: malformedText })) ? malformedText : "");
    const { client, id } = await startSession(serve, run, {
      handlers: { "session/request_permission": selectPermissionOption("allow_once") },
    });
    await client.prompt(id, "go");
    const { toolCall } = client.getMessages("session/request_permission")[0].params;
    const receivedTexts = [client.getUpdates(id, "tool_call")[0].title, toolCall.title, client.getText(id)];
    expect(receivedTexts).toEqual(Array(3).fill("\uFFFD \\ud83d"));
  });

  test("splits a very long text into chunks without splitting a surrogate pair", async () => {
    const text = `a${"😀".repeat(2 ** 21 + 5)}`;
    const { client, id } = await startSession(serve, () => text);
    await client.prompt(id, "go");
    const chunks = client.getUpdates(id, "agent_message_chunk").map(({ content }) => content.text);
    expect(chunks.map((chunk) => chunk.isWellFormed())).toEqual([true, true]);
    expect(chunks.join("") === text).toBe(true);
  });
});

test.each([
  ["tool call", (ctx, text) => ctx.tool("t", { output: text })],
  ["file", (ctx, text) => ctx.artifact({ parts: [{ type: "file", text }] })],
])("a %s over the message size limit is replaced by a placeholder, live and in a replay", async (_, emitOutput) => {
  const { client, id } = await startSession(serveOverStdio, (_, ctx) => {
    emitOutput(ctx, "€".repeat(11 * 2 ** 20));
  });
  expect(await client.prompt(id, "go")).toBe("end_turn");
  await client.load(id);
  expect(JSON.stringify(client.received).match(/too large to show/g)).toHaveLength(2);
});

test("parallel nodes have consecutive messages, with the same ids live and in a replay", async () => {
  const createSpeaker = (name) => async (_state, ctx) => {
    ctx.say(`${name}1 \ud83d`);
    await ctx.step("wait", () => {});
    ctx.say(`\ude00 ${name}2`);
  };
  const parallelGraph = graph({})
    .nodes({ a: createSpeaker("A"), b: createSpeaker("B") })
    .edges({ [START]: ["a", "b"], a: END, b: END });
  const { client, id } = await startSession(serveOverStdio, agent({ name: "test", graph: parallelGraph }));
  const toMessages = (chunks) =>
    [...Map.groupBy(chunks, ({ messageId }) => messageId)].map(([messageId, messageChunks]) => ({
      messageId,
      text: joinText(messageChunks),
    }));
  const joinText = (chunks) => chunks.map(({ content }) => content.text).join("");
  await client.prompt(id, "go");
  const liveChunks = client.getUpdates(id, "agent_message_chunk");
  expect(joinText(liveChunks)).toBe("A1 😀 A2B1 😀 B2");
  expect(toMessages(liveChunks).map(({ text }) => text)).toEqual(["A1 😀 A2", "B1 😀 B2"]);
  await client.request("session/load", { sessionId: id, cwd: "/work", mcpServers: [] });
  const replayedChunks = client.getUpdates(id, "agent_message_chunk").slice(liveChunks.length);
  expect(toMessages(replayedChunks)).toEqual(toMessages(liveChunks));
});

test("the session's total cost is omitted once a model call has no cost", async () => {
  const { client, id } = await startSession(serveOverStdio, (_, ctx) => {
    const cost = { amount: 1, currency: "USD" };
    for (const callCost of [cost, cost, undefined, cost]) {
      ctx.usage({ inputTokens: 1, outputTokens: 1, contextSize: 100, cost: callCost });
    }
  });
  await client.prompt(id, "go");
  expect(client.getUpdates(id, "usage_update").map(({ cost }) => cost?.amount)).toEqual([1, 2, undefined, undefined]);
});
