import { RequestError } from "@agentclientprotocol/sdk";
import { describe, expect, test } from "vitest";
import { AcpClient } from "../../src/protocols/acp/index.ts";
import { TRANSPORTS } from "../support/acp-clients.ts";
import { createGate } from "../support/runtime.ts";
import { waitUntil } from "../support/wait-until.ts";
import { echoAgent, rejectOnAbort, startSession } from "./fixture.ts";

const capabilities = { fs: { readTextFile: true, writeTextFile: true }, terminal: true };
const getErrorCode = (promise: Promise<unknown>) => promise.then(String, (error) => error.code);
const neverRespond = (_, signal) => rejectOnAbort(signal);
const terminalHandlers = {
  "terminal/create": () => ({ terminalId: "t1" }),
  "terminal/output": () => ({ output: "ok", truncated: false, exitStatus: { exitCode: 0 } }),
  "terminal/wait_for_exit": () => ({ signal: "SIGTERM" }),
  "terminal/kill": () => ({}),
  "terminal/release": () => ({}),
};

describe.each(TRANSPORTS)("the editor over %s", (_, serve) => {
  test("reads and writes files relative to the session's original cwd, even if session/load names another", async () => {
    const handlers = { "fs/read_text_file": () => ({ content: "unsaved" }), "fs/write_text_file": () => ({}) };
    const run = async (_, { editor: { readTextFile, writeTextFile } }) =>
      writeTextFile("b.md", await readTextFile("a.md", { line: 2 }));
    const { client } = await startSession(serve, run, {
      capabilities: { ...capabilities, session: { notices: {} } },
      handlers,
    });
    const id = await client.newSession({ cwd: "C:\\original" });
    await client.load(id, { cwd: "/other" });
    await client.prompt(id, "go");
    expect(client.getUpdates(id, "notice")).toMatchObject([{ title: expect.stringContaining("C:\\original") }]);
    expect(client.getMessages("fs/read_text_file")[0].params).toEqual({
      sessionId: id,
      path: "C:\\original\\a.md",
      line: 2,
    });
    expect(client.getMessages("fs/write_text_file")[0].params).toMatchObject({
      path: "C:\\original\\b.md",
      content: "unsaved",
    });
  });

  test("is replaced by the client that answers a question, even for a node that kept a reference", async () => {
    const run = async (_, { ask, editor: { readTextFile } }) => readTextFile(await ask("path", { prompt: "Which?" }));
    const withFileContent = (content) => ({ capabilities, handlers: { "fs/read_text_file": () => ({ content }) } });
    const { client, connect, id } = await startSession(serve, run, withFileContent("old"));
    await client.prompt(id, "go");
    await client.request("session/close", { sessionId: id });
    const nextClient = await connect(withFileContent("new"));
    await nextClient.resume(id);
    await nextClient.prompt(id, "a.md");
    expect([nextClient.getText(id), client.getMessages("fs/read_text_file")]).toEqual(["Which?new", []]);
  });

  test("receives no request that it lacks the capability for", async () => {
    const run = async (_, { editor }) => {
      const calls = [editor.readTextFile("a"), editor.writeTextFile("a", ""), editor.terminal({ command: "ls" })];
      return (await Promise.all([...calls, editor.request("fs/read_text_file")].map(getErrorCode))).join();
    };
    const { client, id } = await startSession(serve, run, {
      capabilities: { fs: { readTextFile: "yes" }, terminal: null },
    });
    await client.prompt(id, "go");
    expect(client.getText(id)).toBe("unsupported,unsupported,unsupported,invalid_input");
    expect(client.received.filter((message) => message.method && "id" in message)).toEqual([]);
  });

  test("rejects with a specific error code on an error response or a timeout", async () => {
    const handlers = {
      "fs/read_text_file": () => Promise.reject(RequestError.resourceNotFound("a")),
      _slow: neverRespond,
    };
    const run = async (_, { editor }) => {
      const calls = [editor.readTextFile("a"), editor.request("_none"), editor.request("_slow", {}, { timeoutMs: 20 })];
      return (await Promise.all(calls.map(getErrorCode))).join();
    };
    const { client, id } = await startSession(serve, run, { capabilities, handlers });
    await client.prompt(id, "go");
    expect(client.getText(id)).toBe("not_found,unsupported,timeout");
    expect(client.getMessages("$/cancel_request")[0].params.requestId).toBe(client.getMessages("_slow")[0].id);
  });

  test("runs a command in a terminal, which is omitted from a replay", async () => {
    const run = async (_, { editor, tool }) => {
      const terminal = await editor.terminal({ command: "ls", env: { A: "1" } });
      tool("ls", { content: [{ type: "terminal", id: terminal.id }] });
      const results = [await terminal.kill(), await terminal.wait(), await terminal.output(), await terminal.release()];
      return JSON.stringify(results);
    };
    const { client, id } = await startSession(serve, run, { capabilities, handlers: terminalHandlers });
    await client.prompt(id, "go");
    expect(client.getMessages("terminal/create")[0].params).toMatchObject({
      cwd: "/work",
      env: [{ name: "A", value: "1" }],
    });
    expect(JSON.parse(client.getText(id)).slice(1, 3)).toEqual([
      { code: null, signal: "SIGTERM" },
      { text: "ok", truncated: false, exit: { code: 0, signal: null } },
    ]);
    await client.load(id);
    expect(client.getUpdates(id, "tool_call").map(({ content }) => content.length)).toEqual([1, 0]);
  });

  test("releases its terminals and receives no write after the turn is cancelled", async () => {
    const errorCodes = createGate<string[]>();
    const run = async (_, { editor }) => {
      const terminal = await editor.terminal({ command: "sleep" });
      errorCodes.release([await getErrorCode(terminal.wait()), await getErrorCode(editor.writeTextFile("a", "late"))]);
    };
    const handlers = { ...terminalHandlers, "terminal/wait_for_exit": neverRespond };
    const { client, id } = await startSession(serve, run, { capabilities, handlers });
    const turn = client.prompt(id, "go");
    await waitUntil(() => client.getMessages("terminal/wait_for_exit")[0]);
    await client.cancel(id);
    expect([await turn, await errorCodes]).toEqual(["cancelled", ["cancelled", "cancelled"]]);
    expect([client.getMessages("terminal/release").length, client.getMessages("fs/write_text_file").length]).toEqual([
      1, 0,
    ]);
  });

  test("is called through an AcpClient created before the server, which routes by sessionId", async () => {
    const acpClient = new AcpClient();
    await expect(acpClient.request("_who")).rejects.toMatchObject({ code: "unavailable" });
    const { connect, id } = await startSession(serve, echoAgent, {
      server: { client: acpClient },
      handlers: { _who: () => "first" },
    });
    expect(await acpClient.request("_who")).toBe("first");
    const secondClient = await connect({
      capabilities,
      handlers: { "fs/read_text_file": () => ({ content: "second" }) },
    });
    const otherId = await secondClient.newSession();
    expect(await acpClient.request("_who", { sessionId: id })).toBe("first");
    expect(await acpClient.editor(otherId).readTextFile("a")).toBe("second");
    acpClient.notify("_ping", { sessionId: otherId });
    await waitUntil(() => secondClient.getMessages("_ping")[0]);
    await expect(acpClient.request("_who")).rejects.toMatchObject({ code: "invalid_input" });
    await expect(acpClient.request("terminal/create", { sessionId: id })).rejects.toMatchObject({
      code: "unsupported",
    });
  });

  test("calls the agent's extension methods", async () => {
    const notification = createGate<unknown>();
    const extensions = {
      _who: (params, { principal }) => ({ principal, params }),
      _notify: notification.release,
      _fail: () => Promise.reject(new Error("secret")),
    };
    const { client } = await startSession(serve, echoAgent, { server: { extensions } });
    expect(await client.request("_who", { a: 1 })).toEqual({ principal: "local", params: { a: 1 } });
    await client.notify("_fail", {});
    await client.notify("_notify", { b: 2 });
    expect(await notification).toEqual({ b: 2 });
    await expect(client.request("_fail")).rejects.toThrow(/^Internal error/);
    await expect(client.request("__proto__")).rejects.toMatchObject({ code: -32601 });
  });
});
