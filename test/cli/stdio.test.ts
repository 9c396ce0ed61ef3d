import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectEditor, createStdioStream } from "../support/acp-clients.ts";
import { CLI_PATH, spawnProcess } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";

/** Uses descriptors 0 and 1 in every way, at import time and in a turn, and starts a child that outlives the call. */
const NOISY_AGENT = `import { execSync, spawn } from "node:child_process";
import { readFileSync, writeSync } from "node:fs";
function useStdio() {
  writeSync(1, "from writeSync\\n");
  execSync("echo from child; sh -c 'echo from grandchild; cat'", { stdio: "inherit" });
  spawn("cat", { stdio: "inherit" });
  return readFileSync(0).length;
}
useStdio();
export default () => "Read " + useStdio() + " bytes";`;

function startAcpInShell(script: string, files = {}) {
  const cwd = createTempProject({ "agent.ts": NOISY_AGENT, ...files });
  return spawnProcess("sh", ["-c", script, "sh", process.execPath, CLI_PATH, "acp"], { cwd });
}

test.each([
  ["socket pairs", 'exec "$@"'],
  ["pipes", 'cat | "$@" | cat'],
])("child processes can neither write to nor read from a protocol on %s", async (_kind, script) => {
  const agent = startAcpInShell(script);
  const client = await connectEditor(createStdioStream(agent.child));
  const session = await client.newSession();
  for (let turn = 0; turn < 2; turn++) await client.prompt(session, "go");
  expect(client.getText(session)).toBe("Read 0 bytes".repeat(2));
  agent.child.stdin.end();
  expect(await agent.exited).toBe(0);
  for (const line of agent.stdout.trimEnd().split("\n")) expect(JSON.parse(line).jsonrpc).toBe("2.0");
  expect(agent.stderr).toBe("from writeSync\nfrom child\nfrom grandchild\n".repeat(3));
});

test("child processes can neither write to nor read from a protocol on files", async () => {
  const request = { jsonrpc: "2.0", id: 1, method: "initialize", params: { protocolVersion: 1 } };
  const agent = startAcpInShell('exec "$@" < requests > responses', { requests: `${JSON.stringify(request)}\n` });
  expect(await agent.exited).toBe(0);
  const response = JSON.parse(readFileSync(join(agent.cwd, "responses"), "utf8"));
  expect(response).toMatchObject({ id: 1, result: { protocolVersion: 1 } });
});

test("a child process that outlives the agent does not keep the protocol's output open", async () => {
  const source = `import { spawn } from "node:child_process";
    spawn("sh", ["-c", "while kill -0 ${process.pid} && [ -f agent.ts ]; do sleep 0.1; done"], { stdio: "inherit" });
    export default () => "";`;
  const { child } = startAcpInShell('exec "$@" 2> /dev/null', { "agent.ts": source });
  child.stdin.end();
  await expect.poll(() => child.stdout.readableEnded, { timeout: 10_000 }).toBe(true);
});

test("without node:ffi the protocol uses the standard descriptors, and the agent's warnings are printed", async () => {
  const files = { "agent.ts": 'process.emitWarning("from the agent"); export default () => "ok";' };
  for (const script of ['exec "$@"', 'NODE_OPTIONS=--no-experimental-ffi exec "$@"']) {
    const agent = startAcpInShell(script, files);
    const client = await connectEditor(createStdioStream(agent.child));
    expect(await client.prompt(await client.newSession(), "go")).toBe("end_turn");
    await agent.waitForOutput(/Warning: from the agent/);
  }
});
