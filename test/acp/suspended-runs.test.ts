import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { agent } from "../../src/index.ts";
import {
  connectEditor,
  createStdioStream,
  selectPermissionOption,
  serveOverStdio,
  TRANSPORTS,
} from "../support/acp-clients.ts";
import { spawnCli } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { createGate } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { rejectOnAbort, startSession } from "./fixture.ts";

const REQUEST_PERMISSION = "session/request_permission";
const ALLOWING_EDITOR = { handlers: { [REQUEST_PERMISSION]: selectPermissionOption("allow_once") } };
const IDLE_EDITOR = { handlers: { [REQUEST_PERMISSION]: (_, signal) => rejectOnAbort(signal) } };

const billingAgent = agent({
  name: "billing",
  async run({ text }, ctx) {
    ctx.progress("Checking the invoice");
    if (text === "ask") return `account=${await ctx.ask("account", { prompt: "Account?" })}`;
    return `refunded=${await ctx.approve("refund", { title: "Refund?" })}`;
  },
});

/** Runs one operation for each word of the message. */
const deskAgent = agent({
  name: "desk",
  agents: [billingAgent],
  async run({ text }, ctx) {
    const operations = {
      sleep: (key) => ctx.sleep(key, 50),
      event: (key) => ctx.waitForEvent(key, { name: "paid" }),
      role: (key) => ctx.approve(key, { title: "Escalate?", role: "manager" }),
      approve: (key) => ctx.approve(key, { title: "Send?" }),
      expire: (key) => ctx.approve(key, { title: "Hurry?", timeout: 200 }),
      ask: (key) => ctx.ask(key, { prompt: "City?" }),
      askBriefly: (key) => ctx.ask(key, { prompt: "City?", timeout: 200 }),
      child: async (key) => (await ctx.callAgent(key, billingAgent, "approve")).text,
      askingChild: async (key) => (await ctx.callAgent(key, billingAgent, "ask")).text,
      read: () => ctx.editor.readTextFile("a.txt"),
      async schedule(key) {
        await ctx.scheduleMessage(key, { after: 100, message: "reminder approve" });
      },
    };
    for (const [index, word] of text.split(" ").entries()) {
      ctx.say(`[${word}]`);
      const result = await operations[word]?.(String(index));
      if (result !== undefined) ctx.say(String(result));
    }
  },
});

const getStatuses = async (runtime) =>
  (await runtime.runs({ origin: "acp" })).items.sort((a, b) => (a.id < b.id ? -1 : 1)).map(({ status }) => status);

const waitForStatuses = (runtime, ...statuses) =>
  expect.poll(() => getStatuses(runtime), { timeout: 10_000 }).toEqual(statuses);

const waitForText = (client, id, text) => expect.poll(() => client.getText(id), { timeout: 10_000 }).toBe(text);

const reopenSession = (client, id, method = "load") => waitUntil(() => client[method](id).catch(() => false));

/** Returns the messages that an editor shows, as `[type, text]`. */
function getMessages(client, id) {
  const messages = [];
  let lastMessageId: string | undefined;
  for (const { sessionUpdate, messageId, content } of client.getUpdates(id)) {
    if (!sessionUpdate.endsWith("message_chunk")) continue;
    if (messageId !== lastMessageId) messages.push([sessionUpdate.split("_")[0], ""]);
    lastMessageId = messageId;
    messages.at(-1)[1] += content.text;
  }
  return messages;
}

const getToolStatuses = (client, id) =>
  client.getUpdates(id).flatMap(({ toolCallId, status }) => (toolCallId ? [status] : []));

async function replaySession(client, connect, id) {
  await client.request("session/close", { sessionId: id });
  const replayClient = await connect(IDLE_EDITOR);
  await replayClient.load(id);
  return replayClient;
}

describe.each(TRANSPORTS)("a suspended run over %s", (_, serve) => {
  test("keeps its prompt open through a timer, an event and a role, and continues its message", async () => {
    const { runtime, client, id } = await startSession(serve, deskAgent, ALLOWING_EDITOR);
    const outcome = client.prompt(id, "sleep event role");
    await waitForText(client, id, "[sleep][event]");
    await runtime.sendEvent("paid", 7);
    const approval = await waitUntil(async () => (await runtime.approvals()).items[0]);
    await runtime.answerApproval(approval.id, false);
    expect(await outcome).toBe("end_turn");
    expect(getMessages(client, id)).toEqual([
      ["agent", "[sleep][event]7[role]"],
      ["agent", "false"],
    ]);
    expect(client.getMessages(REQUEST_PERMISSION)).toEqual([]);
  });

  test.each(["event", "role"])("is cancelled by session/cancel at the wait %j", async (text) => {
    const { runtime, client, id } = await startSession(serve, deskAgent);
    const outcome = client.prompt(id, text);
    await waitForStatuses(runtime, "suspended");
    await client.cancel(id);
    expect([await outcome, await getStatuses(runtime)]).toEqual(["cancelled", ["cancelled"]]);
  });

  test("gives way to a new prompt, and a replay has the same messages in the same order", async () => {
    const { runtime, client, connect, id } = await startSession(serve, deskAgent);
    const firstOutcome = client.prompt(id, "event done");
    await waitUntil(() => client.getText(id) !== "");
    expect([await client.prompt(id, "hello"), await firstOutcome]).toEqual(["end_turn", "end_turn"]);
    await waitForStatuses(runtime, "suspended", "completed");
    await runtime.sendEvent("paid", 7);
    await waitForText(client, id, "[event][hello]\n\n7[done]");
    await waitForStatuses(runtime, "completed", "completed");
    const [first, second, third] = getMessages(client, id);
    expect(getMessages(await replaySession(client, connect, id), id)).toEqual([
      ["user", "event done"],
      first,
      ["user", "hello"],
      second,
      third,
    ]);
  });

  test("outlives the cancellation of a later turn, and is cancelled when no other run is open", async () => {
    const { runtime, client, id } = await startSession(serve, deskAgent, IDLE_EDITOR);
    void client.prompt(id, "event");
    await waitForStatuses(runtime, "suspended");
    const outcome = client.prompt(id, "approve");
    await waitForStatuses(runtime, "suspended", "paused");
    await client.cancel(id);
    expect([await outcome, await getStatuses(runtime)]).toEqual(["cancelled", ["suspended", "cancelled"]]);
    await client.cancel(id);
    await waitForStatuses(runtime, "cancelled", "cancelled");
  });

  test.each(["load", "resume"])("outlives its editor, and uses the next one after session/%s", async (method) => {
    const { runtime, client, connect, id } = await startSession(serve, deskAgent, { server: { eofGraceMs: 60_000 } });
    client.prompt(id, "event read approve").catch(() => {});
    await waitForStatuses(runtime, "suspended");
    await client.close();
    const second = await connect({
      capabilities: { fs: { readTextFile: true } },
      handlers: { ...ALLOWING_EDITOR.handlers, "fs/read_text_file": () => ({ content: "file" }) },
    });
    await reopenSession(second, id, method);
    await runtime.sendEvent("paid", 7);
    await waitForText(second, id, `${method === "load" ? "[event]" : ""}7[read]file[approve]true`);
  });

  test("withdraws the permission request of an expired approval, and fails its card", async () => {
    const { client, connect, id } = await startSession(serve, deskAgent, IDLE_EDITOR);
    expect([await client.prompt(id, "expire"), client.getText(id)]).toEqual(["end_turn", "[expire]false"]);
    const [request] = client.getMessages(REQUEST_PERMISSION);
    expect(client.getMessages("$/cancel_request").map(({ params }) => params.requestId)).toEqual([request.id]);
    expect(getToolStatuses(client, id)).toEqual(["pending", "failed"]);
    expect(getToolStatuses(await replaySession(client, connect, id), id)).toEqual(["failed"]);
  });

  test("shows a called agent's progress and approval", async () => {
    const options = { ...ALLOWING_EDITOR, capabilities: { session: { notices: {} } } };
    const { client, id } = await startSession(serve, deskAgent, options);
    expect([await client.prompt(id, "child"), client.getText(id)]).toEqual(["end_turn", "[child]refunded=true"]);
    expect(client.getUpdates(id, "notice")).toMatchObject([{ title: "Checking the invoice" }]);
    expect(client.getMessages(REQUEST_PERMISSION)).toMatchObject([{ params: { toolCall: { title: "Refund?" } } }]);
    expect(getToolStatuses(client, id)).toEqual(["pending", "completed"]);
  });

  test("shows a scheduled message's run, with its message and its approval, as a replay does", async () => {
    const { runtime, client, connect, id } = await startSession(serve, deskAgent, ALLOWING_EDITOR);
    expect(await client.prompt(id, "schedule")).toBe("end_turn");
    await waitForText(client, id, "[schedule][reminder][approve]true");
    await waitForStatuses(runtime, "completed", "completed");
    const messages = getMessages(client, id);
    expect(messages[1]).toEqual(["user", "reminder approve"]);
    expect(getMessages(await replaySession(client, connect, id), id)).toEqual([["user", "schedule"], ...messages]);
  });
});

describe("a run in the background", () => {
  test("keeps its approval open across a new prompt", async () => {
    const decision = createGate();
    const handlers = {
      [REQUEST_PERMISSION]: (params) => decision.then(() => selectPermissionOption("allow_once")(params)),
    };
    const { runtime, client, id } = await startSession(serveOverStdio, deskAgent, { handlers });
    await client.prompt(id, "schedule");
    await waitForStatuses(runtime, "completed", "paused");
    expect(await client.prompt(id, "hello")).toBe("end_turn");
    decision.release();
    await waitForText(client, id, "[schedule][reminder][approve][hello]\n\ntrue");
  });

  test("asks as text once the foreground turn is suspended, and the next prompt answers it", async () => {
    const { runtime, client, id } = await startSession(serveOverStdio, deskAgent);
    void client.prompt(id, "event ask");
    await waitForStatuses(runtime, "suspended");
    const outcome = client.prompt(id, "role");
    await waitForStatuses(runtime, "suspended", "suspended");
    await runtime.sendEvent("paid", 7);
    expect([await outcome, await client.prompt(id, "Oslo")]).toEqual(["end_turn", "end_turn"]);
    expect(client.getText(id)).toBe("[event][role]\n\n7[ask]\n\nCity?Oslo");
    expect(await getStatuses(runtime)).toEqual(["completed", "suspended"]);
  });
});

test("a called agent's question is asked as text, and the next prompt answers it", async () => {
  const { client, id } = await startSession(serveOverStdio, deskAgent);
  expect([await client.prompt(id, "askingChild"), await client.prompt(id, "A1")]).toEqual(["end_turn", "end_turn"]);
  expect(client.getText(id)).toBe("[askingChild]\n\nAccount?account=A1");
});

test("a question that was asked as text and expired stays in the replay, and takes no later prompt", async () => {
  const { client, connect, id } = await startSession(serveOverStdio, deskAgent);
  await client.prompt(id, "askBriefly done");
  await waitForText(client, id, "[askBriefly]\n\nCity?[done]");
  await client.prompt(id, "hello");
  expect(client.getText(id)).toBe("[askBriefly]\n\nCity?[done][hello]");
  expect((await replaySession(client, connect, id)).getText(id)).toBe(client.getText(id));
});

describe("graphport acp", () => {
  const AGENT_SOURCE = `
import { existsSync } from "node:fs";
import { agent } from "graphport";

const child = agent({
  name: "child",
  async run(_, ctx) {
    await ctx.sleep("delay", 1500);
    return String(await ctx.approve("refund", { title: "Refund?" }));
  },
});

export default agent({
  name: "desk",
  agents: [child],
  async run({ text }, ctx) {
    ctx.say(\`[\${text}]\`);
    if (text === "schedule") return void (await ctx.scheduleMessage("later", { after: 100, message: "hang" }));
    if (text === "hang" && !existsSync("go")) await new Promise(() => {});
    if (text === "child") return void ctx.say((await ctx.callAgent("call", child, "")).text);
    if (text === "sleep") await ctx.sleep("delay", 1500);
    ctx.say(String(await ctx.approve("send", { title: "Send?" })));
  },
});
`;

  async function launchAgent(cwd = createTempProject({ "agent.mjs": AGENT_SOURCE })) {
    const cli = spawnCli(["acp", "agent.mjs"], { cwd });
    return { cli, cwd, client: await connectEditor(createStdioStream(cli.child), ALLOWING_EDITOR) };
  }

  test.each([
    ["sleep", "closed"],
    ["sleep", "killed"],
    ["child", "closed"],
    ["child", "killed"],
  ])("continues the run %j after a load, if its timer came due while the editor was %s", async (text, ending) => {
    const { cli, client, cwd } = await launchAgent();
    const id = await client.newSession({ cwd });
    client.prompt(id, text).catch(() => {});
    await waitUntil(() => client.getText(id) !== "");
    // A second prompt starts only once the first run is suspended.
    await client.prompt(id, "other");
    if (ending === "closed") await client.close();
    expect(await (ending === "closed" ? cli.exited : cli.stop())).toBe(ending === "closed" ? 0 : "SIGKILL");
    await sleep(1500);
    const second = await launchAgent(cwd);
    await second.client.load(id, { cwd });
    await waitForText(second.client, id, `[${text}][other]true\n\ntrue`);
  });

  test("resumes a scheduled message's run that was working when the editor was killed", async () => {
    const { cli, client, cwd } = await launchAgent();
    const id = await client.newSession({ cwd });
    await client.prompt(id, "schedule");
    await waitForText(client, id, "[schedule][hang]");
    await cli.stop();
    writeFileSync(join(cwd, "go"), "");
    const second = await launchAgent(cwd);
    await second.client.load(id, { cwd });
    await expect.poll(() => second.client.getText(id), { timeout: 10_000 }).toMatch(/\[hang\]true$/);
  });
});
