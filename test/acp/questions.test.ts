import { RequestError } from "@agentclientprotocol/sdk";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { agent, END, graph, START, subgraph } from "../../src/index.ts";
import { selectPermissionOption, serveOverStdio, TRANSPORTS } from "../support/acp-clients.ts";
import { createGate, waitForever } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { rejectOnAbort, startSession } from "./fixture.ts";

const REQUEST_PERMISSION = "session/request_permission";
const CREATE_ELICITATION = "elicitation/create";
const FORM_CAPABILITIES = { elicitation: { form: {} } };

const deployAgent = async (_, ctx) => {
  ctx.say(String(await ctx.approve("deploy", { title: "Deploy?", kind: "execute", remember: "deploy" })));
};
const withPermissionHandler = (handler) => ({ handlers: { [REQUEST_PERMISSION]: handler } });
const createAcceptResult = (content) => ({ action: "accept", content });

/** Returns the tool call statuses and permission requests that a client received, and the number of distinct ids. */
function getToolCallLifecycle({ received }) {
  const steps = received.flatMap(({ method, params }) => {
    if (method === REQUEST_PERMISSION) return [["permission_requested", params.toolCall.toolCallId]];
    return params?.update?.toolCallId ? [[params.update.status, params.update.toolCallId]] : [];
  });
  return { steps: steps.map(([step]) => step), idCount: new Set(steps.map(([, id]) => id)).size };
}

describe.each(TRANSPORTS)("an approval over %s", (_, serve) => {
  test.each([
    ["allowed", selectPermissionOption("allow_once"), "true", ["in_progress", "completed"]],
    ["rejected", selectPermissionOption("reject_once"), "false", ["failed"]],
    [
      "answered with an option that was not offered",
      () => ({ outcome: { outcome: "selected", optionId: "x" } }),
      "false",
      ["failed"],
    ],
    ["not implemented", () => Promise.reject(RequestError.methodNotFound(REQUEST_PERMISSION)), "false", ["failed"]],
    ["dismissed", () => ({ outcome: { outcome: "cancelled" } }), "", []],
    ["abandoned with error -32800", () => Promise.reject(RequestError.requestCancelled()), "", []],
  ])(
    "that is %s has one tool call id from pending to its final status",
    async (_, handler, expectedText, laterStatuses) => {
      const { client, id } = await startSession(serve, deployAgent, withPermissionHandler(handler));
      expect(await client.prompt(id, "go")).toBe(expectedText ? "end_turn" : "cancelled");
      expect([client.getText(id), getToolCallLifecycle(client)]).toEqual([
        expectedText,
        { steps: ["pending", "permission_requested", ...laterStatuses], idCount: 1 },
      ]);
    },
  );

  test("that is answered with an error fails the prompt, and is neither approved nor rejected", async () => {
    const handler = withPermissionHandler(() => Promise.reject(new Error("no")));
    const { runtime, client, id } = await startSession(serve, deployAgent, handler);
    await expect(client.prompt(id, "go")).rejects.toThrow(`The editor returned an error for ${REQUEST_PERMISSION}`);
    expect([client.getText(id), (await runtime.runs()).items[0].status]).toEqual(["", "paused"]);
  });

  test("that the client leaves unanswered gets $/cancel_request before the cancelled turn ends", async () => {
    const { client, id } = await startSession(
      serve,
      deployAgent,
      withPermissionHandler((_, signal) => rejectOnAbort(signal)),
    );
    const turn = client.prompt(id, "go");
    const request = await waitUntil(() => client.getMessages(REQUEST_PERMISSION)[0]);
    await client.cancel(id);
    expect(await turn).toBe("cancelled");
    expect(client.received.at(-2)).toMatchObject({ method: "$/cancel_request", params: { requestId: request.id } });
  });

  test("that is always allowed is not requested again in that session, even after session/resume", async () => {
    const { client, id } = await startSession(
      serve,
      deployAgent,
      withPermissionHandler(selectPermissionOption("allow_always")),
    );
    await client.prompt(id, "go");
    await client.request("session/close", { sessionId: id });
    await client.resume(id);
    await client.prompt(id, "go");
    expect([client.getText(id), client.getMessages(REQUEST_PERMISSION).length]).toEqual(["truetrue", 1]);
    await client.prompt(await client.newSession(), "go");
    expect(client.getMessages(REQUEST_PERMISSION)).toHaveLength(2);
  });

  test("without remember neither offers nor accepts allow_always", async () => {
    const selectAlways = () => ({ outcome: { outcome: "selected", optionId: "always" } });
    const { client, id } = await startSession(
      serve,
      async (_, ctx) => `${await ctx.approve("a", { title: "A" })}`,
      withPermissionHandler(selectAlways),
    );
    await client.prompt(id, "go");
    expect(client.getMessages(REQUEST_PERMISSION)[0].params.options.map(({ kind }) => kind)).toEqual([
      "allow_once",
      "reject_once",
    ]);
    expect(client.getText(id)).toBe("false");
  });

  test("in a doubly nested subgraph reaches the client, and the answer reaches the node", async () => {
    const wrapInGraph = (node) =>
      graph({})
        .nodes({ node })
        .edges({ [START]: "node", node: END });
    const nestedGraph = wrapInGraph(subgraph(wrapInGraph(subgraph(wrapInGraph(deployAgent)))));
    const { client, id } = await startSession(
      serve,
      agent({ name: "deep", graph: nestedGraph }),
      withPermissionHandler(selectPermissionOption("allow_once")),
    );
    await client.prompt(id, "go");
    expect([client.getMessages(REQUEST_PERMISSION)[0].params.sessionId, client.getText(id)]).toEqual([id, "true"]);
  });

  test("that the node stops awaiting gets $/cancel_request", async () => {
    const requestReceived = createGate();
    const run = async (_, ctx) => {
      await Promise.race([ctx.approve("a", { title: "A" }), requestReceived]);
    };
    const neverRespond = () => {
      requestReceived.release();
      return waitForever();
    };
    const { client, id } = await startSession(serve, run, withPermissionHandler(neverRespond));
    expect(await client.prompt(id, "go")).toBe("end_turn");
    expect(client.getMessages("$/cancel_request")).toHaveLength(1);
  });
});

test("a permission request is still open after 15 minutes, and the turn continues after a rejection", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => {
    vi.useRealTimers();
  });
  const rejectAfterDelay = async (params) => {
    await vi.advanceTimersByTimeAsync(15 * 60_000);
    vi.useRealTimers();
    return selectPermissionOption("reject_once")(params);
  };
  const { client, id } = await startSession(serveOverStdio, deployAgent, withPermissionHandler(rejectAfterDelay));
  expect([await client.prompt(id, "go"), client.getText(id)]).toEqual(["end_turn", "false"]);
  expect(client.getMessages("$/cancel_request")).toEqual([]);
});

describe.each(TRANSPORTS)("a question over %s", (_, serve) => {
  const createAskingAgent = (schema?) => async (_, ctx) =>
    JSON.stringify(await ctx.ask("q", { prompt: "Which?", schema }));

  test.each([
    ["text", undefined, { answer: { type: "string", title: "Answer" } }, { answer: "Oslo" }, "Oslo"],
    ["a number", z.int().min(1), { answer: { type: "integer", minimum: 1 } }, { answer: 3 }, 3],
    [
      "flat fields",
      z.object({ to: z.email(), tags: z.array(z.enum(["a", "b"])) }),
      { to: { format: "email" }, tags: { items: { enum: ["a", "b"] } } },
      { to: "a@example.com", tags: ["b"] },
      { to: "a@example.com", tags: ["b"] },
    ],
    ["nested data", z.array(z.array(z.number())), { answer: { type: "string" } }, { answer: "[[1]]" }, [[1]]],
  ])("for %s is sent as a form", async (_, schema, properties, content, expectedValue) => {
    const handlers = { [CREATE_ELICITATION]: () => createAcceptResult(content) };
    const { client, id } = await startSession(serve, createAskingAgent(schema), {
      capabilities: FORM_CAPABILITIES,
      handlers,
    });
    await client.prompt(id, "go");
    expect(client.getMessages(CREATE_ELICITATION)[0].params).toMatchObject({
      message: "Which?",
      requestedSchema: { properties },
    });
    expect(JSON.parse(client.getText(id))).toEqual(expectedValue);
  });

  test("is repeated with a hint after an invalid answer, and a decline cancels the turn", async () => {
    const results = [createAcceptResult({ answer: 0 }), { action: "decline" }];
    const handlers = { [CREATE_ELICITATION]: () => results.shift() };
    const { client, id } = await startSession(serve, createAskingAgent(z.int().min(1)), {
      capabilities: FORM_CAPABILITIES,
      handlers,
    });
    expect(await client.prompt(id, "go")).toBe("cancelled");
    expect(client.getMessages(CREATE_ELICITATION)[1].params.message).toMatch(/does not fit[\s\S]*Which\?$/);
  });

  test.each([
    ["does not support forms", {}],
    ["fails to show the form", FORM_CAPABILITIES],
  ])("is answered by the next prompt when the client %s", async (_, capabilities) => {
    const { client, id } = await startSession(serve, createAskingAgent(z.number()), { capabilities });
    for (const text of ["go", "many", "4"]) expect(await client.prompt(id, text)).toBe("end_turn");
    expect(client.getText(id)).toMatch(/^Which\?That answer does not fit.*\n\nWhich\?4$/);
    const messageIds = client.getUpdates(id, "agent_message_chunk").map(({ messageId }) => messageId);
    expect(new Set(messageIds).size).toBe(3);
  });

  test("stays open for a new connection, which receives it in the replay", async () => {
    const { client, connect, id } = await startSession(serve, createAskingAgent());
    await client.prompt(id, "go");
    await client.request("session/close", { sessionId: id });
    const nextClient = await connect();
    await nextClient.load(id);
    await nextClient.prompt(id, "Oslo");
    expect(nextClient.getText(id)).toBe('Which?"Oslo"');
  });

  test("ends the turn only after concurrent approvals are answered, and each prompt answers one question", async () => {
    const run = async (_, { ask, approve }) =>
      (
        await Promise.all([ask("a", { prompt: "A?" }), approve("ok", { title: "Ok" }), ask("b", { prompt: "B?" })])
      ).join();
    const { client, id } = await startSession(serve, run, withPermissionHandler(selectPermissionOption("allow_once")));
    for (const text of ["go", "1", "2"]) await client.prompt(id, text);
    expect(client.getText(id)).toBe("A?B?1,true,2");
    expect(client.getUpdates(id, "tool_call")).toHaveLength(1);
  });
});
