import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { replaceOptionNames } from "../../src/cli/option-names.ts";
import { createA2ARpcClient, getTaskState, getTaskText } from "../support/a2a-wire.ts";
import { connectEditor, createStdioStream } from "../support/acp-clients.ts";
import { runCli, spawnCli, startServer } from "../support/cli.ts";
import { startModelServer } from "../support/model-server.ts";
import { createTempProject } from "../support/project.ts";

const TOKEN_LIST = "alice:alice-0123456789abcdef,bob:bob-0123456789abcdef";

/** Copies the prompt into a large step result and into its reply. A prompt that ends with "?" pauses first. */
const ECHO_AGENT = `export default async ({ text }, ctx) => {
  await ctx.step("copy", () => text.repeat(2000));
  if (text.endsWith("?")) await ctx.approve("confirm", { title: text });
  return text;
};`;

const createHeaders = (token: string) => ({ authorization: `Bearer ${token}`, "a2a-version": "1.0" });
const fetchStatus = async (url: string, headers = {}) => (await fetch(url, { headers })).status;

test("GRAPHPORT_ROLES selects who reads the metrics", async () => {
  const { url } = await startServer([], {
    env: { GRAPHPORT_TOKENS: TOKEN_LIST, GRAPHPORT_ROLES: "bob:a,bob:operator" },
  });
  expect(await fetchStatus(`${url}/metrics`, createHeaders("alice-0123456789abcdef"))).toBe(403);
  expect(await fetchStatus(`${url}/metrics`, createHeaders("bob-0123456789abcdef"))).toBe(200);
});

test("--allow-anonymous serves a proxy's clients, without the operator role", async () => {
  const { url } = await startServer(["--public-url", "https://agent.example", "--allow-anonymous"]);
  expect(await fetchStatus(`${url}/tasks`, { "x-forwarded-for": "192.0.2.1" })).toBe(200);
  expect(await fetchStatus(`${url}/metrics`)).toBe(403);
});

test("a 403 response names the flag", async () => {
  const response = await fetch((await startServer()).url, { headers: { origin: "https://app.example" } });
  expect((await response.json()).error.message).toContain("--allow-origin");
});

test("replaceOptionNames leaves quoted values, paths and longer names unchanged", () => {
  const suffix = ', not "publicUrl", /srv/maxRuns, maxRuns.db or maxRunsTotal.';
  expect(replaceOptionNames(`(maxRuns) publicUrl${suffix}`)).toBe(`(--max-runs) --public-url${suffix}`);
});

test("serve --model requires a generated token, whose holder has the threads of `local`", async () => {
  const model = await startModelServer({ text: "First" }, { text: "Second" });
  const cwd = createTempProject();
  const args = ["--model", "m", "--base-url", model.url, "--log-level", "debug"];
  const firstServer = await startServer([...args, "--allow-anonymous"], { cwd });
  const { id } = await createA2ARpcClient(firstServer.url).send("hi");
  await firstServer.stop("SIGTERM");

  const server = await startServer(args, { cwd });
  const [, token] = await server.waitForOutput(/Authorization: Bearer (\w{48})\n/);
  expect(server.stdout).toContain(`${server.url}/ui/#token=${token}\n`);
  for (const path of ["tasks", "acp", "ui/api/runs"]) expect(await fetchStatus(`${server.url}/${path}`)).toBe(401);
  expect(getTaskText(await createA2ARpcClient(server.url, createHeaders(token)).get(id))).toBe("First");
  expect(await fetchStatus(`${server.url}/metrics`, createHeaders(token))).toBe(200);
  const client = await connectEditor(
    createStdioStream(spawnCli(["connect", server.url], { env: { GRAPHPORT_TOKEN: token } }).child),
  );
  expect(await client.prompt(await client.newSession(), "hi")).toBe("end_turn");
  expect(server.stderr).not.toContain(token);
});

test("a generated token stays valid after a --watch reload, and is not in the agent's environment", async () => {
  const cwd = createTempProject({ "agent.ts": 'export default () => "old";' });
  const server = await startServer(["--watch", "--generate-token"], { cwd });
  const [, token] = await server.waitForOutput(/#token=(\w+)\n/);
  writeFileSync(join(cwd, "agent.ts"), 'export default () => "new " + Object.values(process.env);');
  await server.waitForOutput(/Serving[\s\S]*Serving/);
  const reply = getTaskText(await createA2ARpcClient(server.url, createHeaders(token)).send("hi"));
  expect([reply.startsWith("new "), reply.includes(token)]).toEqual([true, false]);
  expect(await fetchStatus(`${server.url}/tasks`)).toBe(401);
});

test.each(["running", "killed"])(
  "deleted text leaves the store's files while the server is %s",
  async (serverState) => {
    const cwd = createTempProject({ "agent.ts": ECHO_AGENT });
    const storeDirectory = join(cwd, ".graphport");
    const isStored = (text: string) =>
      readdirSync(storeDirectory, { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .some(({ parentPath, name }) => readFileSync(join(parentPath, name)).includes(text));
    const server = await startServer([], { cwd, env: { GRAPHPORT_TOKENS: TOKEN_LIST } });
    const alice = createA2ARpcClient(server.url, createHeaders("alice-0123456789abcdef"));
    const bob = createA2ARpcClient(server.url, createHeaders("bob-0123456789abcdef"));
    await alice.send("erased-text", { contextId: "erased-context" });
    const pausedTask = await alice.send("erased-question?");
    await bob.send("pruned-text");
    const keptTask = await bob.send("kept-question?");
    const editor = await connectEditor(createStdioStream(spawnCli(["acp"], { cwd }).child));
    const session = await editor.newSession();
    await editor.prompt(session, "deleted-text");
    if (serverState === "killed") await server.stop();
    expect(["deleted-text", "erased-", "pruned-text"].map(isStored)).toEqual([true, true, true]);

    await editor.request("session/delete", { sessionId: session });
    expect(isStored("deleted-text")).toBe(false);
    const { stdout } = await runCli(["erase", "--principal", "alice"], { cwd });
    expect(stdout).toBe('Erased 2 threads of "alice" from agent.\n');
    expect(["erased-", "alice", "pruned-text"].map(isStored)).toEqual([false, false, true]);
    await runCli(["prune", "--older-than", "0"], { cwd });
    expect(["pruned-text", "kept-question"].map(isStored)).toEqual([false, true]);

    if (serverState === "killed") return;
    expect(await alice.getErrorCode("GetTask", { id: pausedTask.id })).toBe(-32001);
    expect(getTaskState(await bob.send("yes", { taskId: keptTask.id }))).toBe("completed");
  },
);
