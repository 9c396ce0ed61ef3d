import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import {
  connectEditor,
  createHttpClientStream,
  createStdioStream,
  createWebSocketClientStream,
  selectPermissionOption,
} from "../support/acp-clients.ts";
import { runCli, spawnCli, startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { createRepository, runGit, startInTerminal } from "./fixtures.ts";

const PROMPT = "Write the release notes";
const NOTES_PATTERN =
  /^# Release notes\n\n2 changes since v1\.\n\n## Features\n\n- export \(\w+\)\n\n## Fixes\n\n- Fix a crash \(\w+\)\n$/;

const createHistory = () => createRepository("Begin", "v1", "feat: export", "Fix a crash");
const readNotes = (cwd: string) => readFileSync(join(cwd, "RELEASE_NOTES.md"), "utf8");
const connectA2a = ({ url }: { url: string }) => a2aClientFactories["1.0 JSON-RPC"](url);

test("chat on a terminal writes the notes and no other file", async () => {
  const cwd = createHistory();
  const chat = startInTerminal(["chat", PROMPT], { cwd, env: { XDG_STATE_HOME: createTempProject() } });
  await chat.waitForText("Write RELEASE_NOTES.md?");
  await chat.waitForText("[n]o: ");
  chat.sendKeys("y\r");
  expect(await chat.exited).toBe(0);
  expect(readNotes(cwd)).toMatch(NOTES_PATTERN);
  expect(runGit(cwd, "status", "--porcelain", "--ignored")).toBe("?? RELEASE_NOTES.md\n");
});

test("non-interactive chat writes the notes after a second command approves", async () => {
  const cwd = createHistory();
  expect(await runCli(["chat", PROMPT], { cwd })).toMatchObject({
    status: 3,
    stdout: expect.stringMatching(NOTES_PATTERN),
  });
  expect((await runCli(["chat", "--continue", "yes"], { cwd })).status).toBe(0);
  expect(readNotes(cwd)).toMatch(NOTES_PATTERN);
});

const secret = "0123456789abcdef";

test.each(
  Object.entries({
    stdio: async () => createStdioStream(spawnCli(["acp"]).child),
    WebSocket: async (cwd: string) => createWebSocketClientStream((await startServer([], { cwd })).url),
    HTTP: async (cwd: string) => createHttpClientStream((await startServer(["--root", cwd])).url),
    async "the connect bridge"(cwd: string) {
      const { url } = await startServer([], { cwd, env: { GRAPHPORT_TOKENS: `me:${secret}` } });
      return createStdioStream(spawnCli(["connect", url], { env: { GRAPHPORT_TOKEN: secret } }).child);
    },
  }),
)("the official ACP client approves the notes over %s", async (_, openTransport) => {
  const cwd = createHistory();
  const client = await connectEditor(await openTransport(cwd), {
    handlers: { "session/request_permission": selectPermissionOption("allow_once") },
  });
  const session = await client.newSession({ cwd });
  expect(await client.prompt(session, PROMPT)).toBe("end_turn");
  expect(readNotes(cwd)).toMatch(NOTES_PATTERN);
  expect(client.getText(session)).toBe(`${readNotes(cwd)}\nWrote RELEASE_NOTES.md.`);
  expect(client.getUpdates(session, "tool_call_update").at(-1)).toMatchObject({ status: "completed" });
});

test("the official A2A client approves the notes after the server is killed and restarted", async () => {
  const cwd = createHistory();
  const env = { XDG_STATE_HOME: createTempProject() };
  const first = await startServer([], { cwd, env });
  const { id = "", contextId, state } = (await Array.fromAsync((await connectA2a(first)).stream(PROMPT))).at(-1) ?? {};
  expect(state).toBe("input-required");
  await first.stop("SIGKILL");
  expect(existsSync(join(cwd, "RELEASE_NOTES.md"))).toBe(false);

  const otherRootClient = await connectA2a(await startServer([], { cwd: createHistory(), env }));
  await expect(otherRootClient.get(id)).rejects.toThrow(/not found|no such/i);

  // A step that ran again would find this commit.
  runGit(cwd, "commit", "--quiet", "--allow-empty", "-m", "Add more");
  const second = await connectA2a(await startServer([], { cwd, env }));
  const task = await second.send("yes", { taskId: id, contextId });
  expect(readNotes(cwd)).toMatch(NOTES_PATTERN);
  expect(task).toMatchObject({ state: "completed", text: `${readNotes(cwd)}\nWrote RELEASE_NOTES.md.` });
});

test("an editor with file system capabilities has its buffer read and written instead of the file", async () => {
  const cwd = createHistory();
  let buffer = "unsaved";
  const client = await connectEditor(createStdioStream(spawnCli(["acp"]).child), {
    capabilities: { fs: { readTextFile: true, writeTextFile: true } },
    handlers: {
      "session/request_permission": selectPermissionOption("allow_once"),
      "fs/read_text_file": () => ({ content: buffer }),
      "fs/write_text_file"({ content }) {
        buffer = content;
        return {};
      },
    },
  });
  const session = await client.newSession({ cwd });
  await client.prompt(session, PROMPT);
  expect(client.getUpdates(session, "tool_call")).toMatchObject([{ content: [{ oldText: "unsaved" }] }]);
  expect(buffer).toMatch(NOTES_PATTERN);
  expect(existsSync(join(cwd, "RELEASE_NOTES.md"))).toBe(false);
});
