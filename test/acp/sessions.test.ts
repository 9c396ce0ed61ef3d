import { describe, expect, test } from "vitest";
import { agent } from "../../src/index.ts";
import { TRANSPORTS } from "../support/acp-clients.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { buildExpectedError, echoAgent, startSession } from "./fixture.ts";

const createChoices = (...ids: string[]) => ids.map((id) => ({ id, name: id }));
const configurableAgent = agent({
  name: "configurable",
  modes: createChoices("ask", "code"),
  options: [
    { id: "model", name: "Model", default: "small", choices: createChoices("small", "large") },
    { id: "fast", name: "Fast", default: false },
  ],
  commands: [{ name: "test", description: "Runs the tests", hint: "a file" }],
  run: (_, { mode, options }) => JSON.stringify({ mode, ...options }),
});

describe.each(TRANSPORTS)("a session over %s", (_, serve) => {
  test("sends the available commands after the session/new response", async () => {
    const { client, id } = await startSession(serve, configurableAgent);
    const update = await waitUntil(() => client.getMessages("session/update")[0]);
    expect(update.params.update.availableCommands).toEqual([
      { name: "test", description: "Runs the tests", input: { hint: "a file" } },
    ]);
    expect(client.received.indexOf(update)).toBeGreaterThan(
      client.received.findIndex((message) => message.result?.sessionId === id),
    );
  });

  test("persists its mode and config options, and rejects values that are not offered", async () => {
    const { client, id } = await startSession(serve, configurableAgent);
    const setOption = (configId, value) =>
      client.request("session/set_config_option", { sessionId: id, configId, value });
    await client.request("session/set_mode", { sessionId: id, modeId: "code" });
    const [, { configOptions }] = await Promise.all([setOption("model", "large"), setOption("fast", "true")]);
    expect(configOptions.map(({ type, currentValue }) => `${type} ${currentValue}`)).toEqual([
      "select code",
      "select large",
      "select true",
    ]);
    for (const invalidRequest of [
      setOption("model", "huge"),
      setOption("unknown", "x"),
      setOption("fast", "maybe"),
      setOption("_mode", "x"),
    ]) {
      await expect(invalidRequest).rejects.toMatchObject({ code: -32602 });
    }
    await client.request("session/close", { sessionId: id });
    expect((await client.resume(id)).modes.currentModeId).toBe("code");
    await setOption("_mode", "ask");
    expect(client.getUpdates(id, "current_mode_update")).toMatchObject([{ currentModeId: "ask" }]);
    await client.prompt(id, "go");
    expect(JSON.parse(client.getText(id))).toEqual({ mode: "ask", model: "large", fast: true });
  });

  test("has a boolean config option if the client supports that type", async () => {
    const { client, id } = await startSession(serve, configurableAgent, {
      capabilities: { session: { configOptions: { boolean: {} } } },
    });
    const params = { sessionId: id, configId: "fast", type: "boolean", value: true };
    const { configOptions } = await client.request("session/set_config_option", params);
    expect(configOptions[2]).toMatchObject({ type: "boolean", currentValue: true });
  });

  test("is listed with a cwd filter and pagination, and is titled by its first prompt until session/set_title", async () => {
    const { client, id } = await startSession(serve, echoAgent);
    await client.prompt(id, `  Fix\nthe ${"bug ".repeat(50)}`);
    await client.prompt(id, "other");
    const [{ title }, ...laterUpdates] = client.getUpdates(id, "session_info_update");
    expect([title.length, title.slice(0, 11), laterUpdates]).toEqual([100, "Fix the bug", []]);
    await Promise.all(Array.from({ length: 55 }, () => client.newSession({ cwd: "C:\\other" })));
    expect(await client.request("session/set_title", { sessionId: id, title: " Mine " })).toEqual({ title: "Mine" });
    expect((await client.request("session/list", { cwd: "/work" })).sessions).toMatchObject([
      { sessionId: id, cwd: "/work", title: "Mine" },
    ]);
    expect((await client.request("session/list", { cwd: "/work/" })).sessions).toMatchObject([{ sessionId: id }]);
    const firstPage = await client.request("session/list");
    const secondPage = await client.request("session/list", { cursor: firstPage.nextCursor });
    expect(new Set([...firstPage.sessions, ...secondPage.sessions].map(({ sessionId }) => sessionId)).size).toBe(56);
    expect(await client.request("session/list", { cwd: "/none" })).toEqual({ sessions: [] });
    await expect(client.request("session/list", { cursor: "x" })).rejects.toMatchObject({ code: -32602 });
    await expect(client.request("session/set_title", { sessionId: id, title: "\n" })).rejects.toMatchObject({
      code: -32602,
    });
  });

  test("keeps a title that another connection set before the first prompt", async () => {
    const { client, connect, id } = await startSession(serve, echoAgent);
    await (await connect()).request("session/set_title", { sessionId: id, title: "Mine" });
    await client.prompt(id, "hi");
    expect((await client.request("session/list")).sessions).toMatchObject([{ title: "Mine" }]);
  });

  test.each(["session/close", "session/delete"])(
    "cancels its turn on %s without affecting other sessions",
    async (method) => {
      const { client, id } = await startSession(serve, echoAgent);
      const otherId = await client.newSession();
      const turn = client.prompt(id, "wait");
      await waitUntil(() => client.getText(id));
      expect([await client.request(method, { sessionId: id }), await turn]).toEqual([{}, "cancelled"]);
      await client.cancel(id);
      await expect(client.prompt(id, "hi")).rejects.toMatchObject({ code: -32002 });
      expect(await client.request(method, { sessionId: id })).toEqual({});
      expect(await client.prompt(otherId, "hi")).toBe("end_turn");
      expect((await client.request("session/list")).sessions).toHaveLength(method === "session/close" ? 2 : 1);
    },
  );

  test("can be attached to only one connection at a time", async () => {
    const { client, connect, id } = await startSession(serve, echoAgent);
    await client.prompt(id, "one");
    const otherClient = await connect();
    await expect(otherClient.resume(id)).rejects.toMatchObject(buildExpectedError("busy"));
    await expect(otherClient.request("session/delete", { sessionId: id })).rejects.toMatchObject(
      buildExpectedError("busy"),
    );
    await client.resume(id);
    await client.close();
    await waitUntil(() => otherClient.resume(id).catch(() => false));
    await otherClient.prompt(id, "two");
    expect(otherClient.getText(id)).toBe("two");
  });

  test("replays a long history before the session/load response, then handles a pipelined prompt", async () => {
    const runtime = await openRuntime((_, ctx) => {
      for (let index = 0; index < 40; index++) ctx.tool(`t${index}`, { output: "x".repeat(2000) });
      ctx.say(ctx.cwd);
    });
    const connect = await serve(runtime);
    const firstClient = await connect();
    const secondClient = await connect();
    const id = await firstClient.newSession();
    for (let turn = 0; turn < 12; turn++) await firstClient.prompt(id, "go");
    await firstClient.request("session/close", { sessionId: id });
    await Promise.all([secondClient.load(id), secondClient.prompt(id, "go")]);
    const replayed = secondClient.received.slice(
      1,
      secondClient.received.findIndex((message, index) => index > 0 && message.result),
    );
    const statuses = replayed
      .filter(({ params }) => params.update.toolCallId)
      .map(({ params }) => params.update.status);
    expect(statuses).toEqual(Array(480).fill("completed"));
    expect(secondClient.getText(id)).toBe("/work".repeat(13));
  });

  test("can be loaded during its own in-flight turn", async () => {
    const gate = createGate();
    const { client, id } = await startSession(serve, async (_, ctx) => {
      ctx.say("a");
      await gate;
      ctx.say("b");
    });
    const turn = client.prompt(id, "go");
    await waitUntil(() => client.getText(id));
    await client.load(id);
    gate.release();
    expect([await turn, client.getText(id)]).toEqual(["end_turn", "aab"]);
    const getMessageIds = (updateType) => new Set(client.getUpdates(id, updateType).map(({ messageId }) => messageId));
    expect(getMessageIds("agent_message_chunk").size).toBe(1);
    expect(getMessageIds("agent_message_chunk")).not.toEqual(getMessageIds("user_message_chunk"));
  });

  test("rejects a relative cwd, a second initialize and an unadvertised method", async () => {
    const { client } = await startSession(serve, echoAgent);
    await expect(client.newSession({ cwd: "work" })).rejects.toMatchObject({ code: -32602 });
    await expect(client.request("initialize", { protocolVersion: 1 })).rejects.toMatchObject({ code: -32600 });
    await expect(client.request("logout")).rejects.toMatchObject({ code: -32601 });
  });
});
