import { describe, expect, test } from "vitest";
import { agent, END, graph, START, subgraph, value } from "../../src/index.ts";
import { selectPermissionOption, serveOverStdio, TRANSPORTS } from "../support/acp-clients.ts";
import { createGate, openRuntime, storeFactories, waitForever } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError, rejectOnAbort, startSession } from "./fixture.ts";

const REQUEST_PERMISSION = "session/request_permission";
const CREATE_ELICITATION = "elicitation/create";
const FORM_CAPABILITIES = { elicitation: { form: {} } };

const leaveOpen = (_, signal) => rejectOnAbort(signal);
const createEditorOptions = (onPermission, onForm = onPermission) => ({
  capabilities: FORM_CAPABILITIES,
  handlers: { [REQUEST_PERMISSION]: onPermission, [CREATE_ELICITATION]: onForm },
});
const IDLE_EDITOR = createEditorOptions(leaveOpen);
const ANSWERING_EDITOR = createEditorOptions(selectPermissionOption("allow_once"), () => ({
  action: "accept",
  content: { answer: "Oslo" },
}));

async function askingAgent({ text }, ctx) {
  if (text === "approve") return `approved=${await ctx.approve("a", { title: "Deploy?" })}`;
  if (text === "ask") return `city=${await ctx.ask("q", { prompt: "City?" })}`;
  return `echo=${text}`;
}

const getQuestionRequests = (client) =>
  client.received.filter(({ method }) => method === REQUEST_PERMISSION || method === CREATE_ELICITATION);

/** Resolves to the statuses of all runs, oldest first. */
const getStatuses = async (runtime) => (await runtime.runs()).items.map(({ status }) => status).reverse();

const waitForStatuses = (runtime, ...statuses) => expect.poll(() => getStatuses(runtime)).toEqual(statuses);

/** Sends a prompt, and resolves when the client has `requestCount` requests. `outcome` never rejects. */
async function promptUntilAsked(client, id, text, requestCount = 1) {
  const outcome = client.prompt(id, text).catch((error) => error);
  await waitUntil(() => getQuestionRequests(client).length >= requestCount);
  return { outcome };
}

/** Retries while the server has not yet noticed that the previous client has left. */
const reopenSession = (client, id, method = "load") => waitUntil(() => client[method](id).catch(() => false));

describe.each(TRANSPORTS)("a run that waits for the user over %s", (_, serve) => {
  describe.each([
    ["approve", "approved=true"],
    ["ask", "city=Oslo"],
  ])("after the prompt %j", (text, expectedText) => {
    test.each(["load", "resume"])("survives two disconnects, and session/%s asks again", async (method) => {
      const { runtime, client, connect, id } = await startSession(serve, askingAgent, IDLE_EDITOR);
      await promptUntilAsked(client, id, text);
      await client.close();
      const second = await connect(IDLE_EDITOR);
      await reopenSession(second, id, method);
      await waitUntil(() => getQuestionRequests(second).length === 1);
      expect(getQuestionRequests(second)[0].params).toEqual(getQuestionRequests(client)[0].params);
      await second.close();

      const third = await connect(ANSWERING_EDITOR);
      await reopenSession(third, id, method);
      await expect.poll(() => third.getText(id)).toBe(expectedText);
      await waitForStatuses(runtime, "completed");
    });

    test("survives session/close, which withdraws the request and ends the prompt", async () => {
      const { runtime, client, connect, id } = await startSession(serve, askingAgent, IDLE_EDITOR);
      const { outcome } = await promptUntilAsked(client, id, text);
      await client.request("session/close", { sessionId: id });
      expect([await outcome, client.getMessages("$/cancel_request").length]).toEqual(["cancelled", 1]);
      await waitForStatuses(runtime, "paused");
      const second = await connect(ANSWERING_EDITOR);
      await second.load(id);
      await expect.poll(() => second.getText(id)).toBe(expectedText);
    });

    test.each([
      [
        "a cancellation",
        createEditorOptions(
          () => ({ outcome: { outcome: "cancelled" } }),
          () => ({ action: "cancel" }),
        ),
      ],
      ["an error", createEditorOptions(() => Promise.reject(new Error("The window is closing.")))],
    ])("survives a client that responds with %s before it leaves", async (_, editorOptions) => {
      const { runtime, client, connect, id } = await startSession(serve, askingAgent, editorOptions);
      await (await promptUntilAsked(client, id, text)).outcome;
      await client.close();
      const second = await connect(ANSWERING_EDITOR);
      await reopenSession(second, id);
      await expect.poll(() => second.getText(id)).toBe(expectedText);
      await waitForStatuses(runtime, "completed");
    });

    test("is cancelled by a new prompt after a load, which is not its answer", async () => {
      const { runtime, client, connect, id } = await startSession(serve, askingAgent, IDLE_EDITOR);
      await promptUntilAsked(client, id, text);
      await client.close();
      const second = await connect(IDLE_EDITOR);
      await reopenSession(second, id);
      expect([await second.prompt(id, "yes"), second.getText(id)]).toEqual(["end_turn", "echo=yes"]);
      expect(second.getMessages("$/cancel_request")).toHaveLength(1);
      expect(await getStatuses(runtime)).toEqual(["cancelled", "completed"]);
    });

    test("is cancelled by a new prompt while its own prompt is in flight", async () => {
      const { runtime, client, id } = await startSession(serve, askingAgent, IDLE_EDITOR);
      const { outcome } = await promptUntilAsked(client, id, text);
      expect([await client.prompt(id, "yes"), await outcome]).toEqual(["end_turn", "cancelled"]);
      expect([client.getText(id), await getStatuses(runtime)]).toEqual(["echo=yes", ["cancelled", "completed"]]);
    });
  });

  test("is cancelled by a session/cancel that follows the cancelled outcome", async () => {
    const editorOptions = createEditorOptions(() => ({ outcome: { outcome: "cancelled" } }));
    const { runtime, client, id } = await startSession(serve, askingAgent, editorOptions);
    expect([await client.prompt(id, "approve"), await getStatuses(runtime)]).toEqual(["cancelled", ["paused"]]);
    await client.cancel(id);
    await waitForStatuses(runtime, "cancelled");
    await expect.poll(() => client.getUpdates(id).at(-1)).toMatchObject({ status: "failed" });
  });

  test("is asked again by a load on the same connection, and the prompt gets its response", async () => {
    const handlers = [leaveOpen, selectPermissionOption("allow_once")];
    const editorOptions = createEditorOptions((params, signal) => handlers.shift()(params, signal));
    const { client, id } = await startSession(serve, askingAgent, editorOptions);
    const { outcome } = await promptUntilAsked(client, id, "approve");
    await client.load(id);
    expect([await outcome, client.getText(id)]).toEqual(["end_turn", "approved=true"]);
  });

  test("keeps the answer to one of its parallel questions in subgraphs, and is asked the others again", async () => {
    const wrapInSubgraph = (node) =>
      subgraph(
        graph({})
          .nodes({ node })
          .edges({ [START]: "node", node: END }),
      );
    const createApproval = (title) =>
      wrapInSubgraph(async (_, ctx) => ctx.say(`${title}=${await ctx.approve("a", { title })};`));
    const flow = graph({})
      .nodes({
        first: createApproval("first"),
        second: createApproval("second"),
        third: wrapInSubgraph(async (_, ctx) => ctx.say(`third=${await ctx.ask("q", { prompt: "City?" })};`)),
      })
      .edges({ [START]: ["first", "second", "third"], first: END, second: END, third: END });
    const rejectFirst = (params, signal) =>
      params.toolCall?.title === "first" ? selectPermissionOption("reject_once")(params) : rejectOnAbort(signal);
    const { runtime, client, connect, id } = await startSession(
      serve,
      agent({ name: "parallel", graph: flow }),
      createEditorOptions(rejectFirst),
    );
    await promptUntilAsked(client, id, "go", 3);
    await waitUntil(() => client.getText(id) === "first=false;");
    await client.close();
    const second = await connect(ANSWERING_EDITOR);
    await reopenSession(second, id);
    await waitForStatuses(runtime, "completed");
    await expect
      .poll(() => second.getText(id).split(";").sort())
      .toEqual(["", "first=false", "second=true", "third=Oslo"]);
    expect(getQuestionRequests(second)).toHaveLength(2);
  });

  test("survives a disconnect that fails an editor call of a parallel step", async () => {
    const run = async (_, ctx) => {
      const read = ctx.step("read", () => ctx.editor.readTextFile("/a"));
      return (await Promise.all([ctx.approve("a", { title: "A" }), read])).join();
    };
    const withFileReader = ({ handlers }, readFile) => ({
      capabilities: { fs: { readTextFile: true } },
      handlers: { ...handlers, "fs/read_text_file": readFile },
    });
    const { client, connect, id } = await startSession(serve, run, {
      ...withFileReader(IDLE_EDITOR, waitForever),
      server: { eofGraceMs: 60_000 },
    });
    await promptUntilAsked(client, id, "go");
    await waitUntil(() => client.getMessages("fs/read_text_file")[0]);
    await client.close();
    const second = await connect(withFileReader(ANSWERING_EDITOR, () => ({ content: "text" })));
    await reopenSession(second, id);
    await expect.poll(() => second.getText(id)).toBe("true,text");
  });

  test("is asked as text by a client without forms, one question at a time, also after a resume", async () => {
    const run = async (_, { ask }) =>
      (await Promise.all([ask("a", { prompt: "A?" }), ask("b", { prompt: "B?" })])).join();
    const { client, connect, id } = await startSession(serve, run, IDLE_EDITOR);
    await promptUntilAsked(client, id, "go", 2);
    await client.close();
    const second = await connect();
    await reopenSession(second, id);
    expect(second.getText(id)).toBe("A?");
    await second.cancel(id);
    await second.prompt(id, "1");
    await second.close();
    const third = await connect();
    await reopenSession(third, id, "resume");
    await third.prompt(id, "2");
    expect([second.getText(id), third.getText(id)]).toEqual(["A?B?", "B?1,2"]);
  });

  describe("and then continues without a prompt", () => {
    /** Resolves when the run has been approved after a load, and waits for `gate`. */
    async function startFollowing(finishRun = (_) => "done;") {
      const gate = createGate();
      const run = async ({ text }, ctx) => {
        if (text !== "go") return `echo=${text}`;
        await ctx.approve("a", { title: "A" });
        ctx.say("working;");
        await gate;
        ctx.say(await finishRun(ctx));
      };
      const { runtime, client: first, connect, id } = await startSession(serve, run, IDLE_EDITOR);
      await promptUntilAsked(first, id, "go");
      await first.close();
      const client = await connect({ handlers: ANSWERING_EDITOR.handlers });
      await reopenSession(client, id);
      await waitUntil(() => client.getText(id) === "working;");
      return { runtime, client, id, gate };
    }

    /** The server handles a session's messages in order, so the response to a later request proves the arrival. */
    async function queuePrompt(client, id, options = {}) {
      const outcome = client.prompt(id, "next", options);
      await expect(client.prompt(id, "third")).rejects.toMatchObject(buildExpectedError("busy"));
      return { outcome };
    }

    test("finishes before a new prompt starts", async () => {
      const { client, id, gate } = await startFollowing();
      const { outcome } = await queuePrompt(client, id);
      gate.release();
      expect([await outcome, client.getText(id)]).toEqual(["end_turn", "working;done;echo=next"]);
    });

    test("does not take that prompt as the answer to a later question", async () => {
      const { runtime, client, id, gate } = await startFollowing((ctx) => ctx.ask("q", { prompt: "City?" }));
      const { outcome } = await queuePrompt(client, id);
      gate.release();
      await outcome;
      expect(client.getText(id)).toMatch(/echo=next$/);
      expect(await getStatuses(runtime)).toEqual(["cancelled", "completed"]);
    });

    test("is stopped by session/cancel, with the waiting prompt", async () => {
      const { runtime, client, id } = await startFollowing();
      const { outcome } = await queuePrompt(client, id);
      await client.cancel(id);
      expect([await outcome, await getStatuses(runtime)]).toEqual(["cancelled", ["cancelled"]]);
      expect(await client.prompt(id, "again")).toBe("end_turn");
    });

    test("is not stopped by a $/cancel_request for the waiting prompt", async () => {
      const { runtime, client, id, gate } = await startFollowing();
      const controller = new AbortController();
      const { outcome } = await queuePrompt(client, id, { cancellationSignal: controller.signal });
      controller.abort();
      expect(await outcome).toBe("cancelled");
      gate.release();
      await waitForStatuses(runtime, "completed");
    });

    test("reports its failure as a message", async () => {
      const { client, id, gate } = await startFollowing(() => {
        throw new Error("private detail");
      });
      gate.release();
      await expect.poll(() => client.getText(id)).toMatch(/^working;\n\n.+/);
      expect(client.getText(id)).not.toContain("private detail");
    });
  });
});

test("a paused session is released at the disconnect, without waiting for eofGraceMs", async () => {
  const store = storeFactories.sqlite();
  const options = { ...IDLE_EDITOR, runtime: { store }, server: { eofGraceMs: 600_000 } };
  const { client, id } = await startSession(serveOverStdio, askingAgent, options);
  await promptUntilAsked(client, id, "approve");
  await client.close();
  const second = await (await serveOverStdio(await openRuntime(askingAgent, { store })))(ANSWERING_EDITOR);
  await reopenSession(second, id);
  await expect.poll(() => second.getText(id)).toBe("approved=true");
});

describe("after a deploy", () => {
  /** Pauses a run of `before`, and loads its session in a new runtime of `after`. */
  async function redeploy(before, after, editorOptions) {
    const store = storeFactories.sqlite();
    const first = await startSession(serveOverStdio, before, { ...IDLE_EDITOR, runtime: { store } });
    await promptUntilAsked(first.client, first.id, "go");
    await first.runtime.close({ graceMs: 0 });
    const runtime = await openRuntime(after, { store });
    const connect = await serveOverStdio(runtime);
    const client = await connect(editorOptions);
    await client.load(first.id);
    return { runtime, client, id: first.id };
  }

  test("a changed approval is requested again with a hint, its new input and a new tool call", async () => {
    const createAgent = (amount) => async (_, ctx) =>
      (await ctx.approve("pay", { title: "Pay?", input: { amount } })) ? `paid ${amount}` : "not paid";
    const allowFive = (params) =>
      selectPermissionOption(params.toolCall.rawInput.amount === 5 ? "allow_once" : "reject_once")(params);
    const { client, id } = await redeploy(createAgent(5), createAgent(5000), createEditorOptions(allowFive));
    await expect.poll(() => client.getText(id)).toBe("not paid");
    const [previous, changed] = getQuestionRequests(client).map(({ params }) => params.toolCall);
    expect(JSON.stringify(changed.content)).toMatch(/has changed.*5000/);

    const liveUpdateCount = client.getUpdates(id).length;
    await client.load(id);
    expect(client.getUpdates(id).slice(liveUpdateCount)).toMatchObject([
      { content: { text: "go" } },
      { sessionUpdate: "tool_call", toolCallId: previous.toolCallId, status: "failed" },
      { sessionUpdate: "tool_call", toolCallId: changed.toolCallId, status: "failed" },
      { content: { text: "not paid" } },
    ]);
  });

  test("a form whose payload changed shows the new payload", async () => {
    const createAgent = (amount) => (_, ctx) => ctx.ask("q", { prompt: "Pay to?", payload: { amount } });
    const { runtime, client } = await redeploy(createAgent(5), createAgent(5000), ANSWERING_EDITOR);
    await waitForStatuses(runtime, "completed");
    expect(getQuestionRequests(client)[1].params.message).toMatch(/has changed.*Pay to\?.*5000/s);
  });

  const createRefundAgent = (channel) =>
    agent({
      name: "refund",
      graph: graph({ [channel]: value(0) })
        .nodes({
          calculate: () => ({ [channel]: 7 }),
          confirm: async (_, ctx) => ctx.say(await ctx.ask("q", { prompt: "Reason?" })),
        })
        .edges({ [START]: "calculate", calculate: "confirm", confirm: END }),
    });

  test.each([
    ["a form that is answered", ANSWERING_EDITOR, /amount/],
    ["a form that is left open", IDLE_EDITOR, /^$/],
    ["a text question", {}, /^Reason\?$/],
  ])("graph_changed reaches the user and leaves the run paused at %s", async (_, editorOptions, expectedText) => {
    const { runtime, client, id } = await redeploy(
      createRefundAgent("amount"),
      createRefundAgent("sum"),
      editorOptions,
    );
    await expect.poll(() => client.getText(id)).toMatch(expectedText);
    for (const text of ["first", "second"]) {
      await expect(client.prompt(id, text)).rejects.toMatchObject({
        ...buildExpectedError("graph_changed"),
        message: expect.stringContaining("amount"),
      });
    }
    expect(await getStatuses(runtime)).toEqual(["paused"]);
  });
});
