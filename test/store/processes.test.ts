import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { connectEditor, createStdioStream } from "../support/acp-clients.ts";
import { spawnCli, startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { waitUntil } from "../support/wait-until.ts";

const AGENT_PATH = join(import.meta.dirname, "../cli/agent.ts");

/** Starts real processes that share one SQLite file, which does not exist yet. */
function createProcessLauncher() {
  const cwd = createTempProject();
  const args = [AGENT_PATH, "--store", join(cwd, "state.db")];
  return {
    cwd,
    async startAcpProcess() {
      const process = spawnCli(["acp", ...args], { cwd });
      return { process, ...(await connectEditor(createStdioStream(process.child))) };
    },
    async startA2aServer() {
      const process = await startServer(args, { cwd });
      return { process, client: await a2aClientFactories["1.0 JSON-RPC"](process.url) };
    },
  };
}

test("two ACP processes and a server share a file without losing turns, and read each other's threads", async () => {
  const { startAcpProcess, startA2aServer } = createProcessLauncher();
  const [firstEditor, secondEditor, { client }] = await Promise.all([
    startAcpProcess(),
    startAcpProcess(),
    startA2aServer(),
  ]);
  const turns = Array.from({ length: 20 }, (_, index) => `turn ${index + 1}`);
  const runTurns = async (acpClient) => {
    const sessionId = await acpClient.newSession();
    for (const _ of turns) await acpClient.prompt(sessionId, "count");
    return sessionId;
  };
  const tasks = Promise.all(turns.map(() => client.send("count", { contextId: "shared" })));
  const [firstSessionId, secondSessionId] = await Promise.all([runTurns(firstEditor), runTurns(secondEditor)]);
  expect([firstEditor.getText(firstSessionId), secondEditor.getText(secondSessionId)]).toEqual([
    turns.join(""),
    turns.join(""),
  ]);
  expect((await tasks).map(({ text }) => text).sort()).toEqual(turns.toSorted());

  await expect(secondEditor.load(firstSessionId)).rejects.toMatchObject({ data: { reason: "busy" } });
  await firstEditor.process.stop();
  await secondEditor.load(firstSessionId);
  expect(secondEditor.getText(firstSessionId)).toBe(turns.join(""));
  await secondEditor.prompt(firstSessionId, "count");
  expect(secondEditor.getText(firstSessionId)).toBe(`${turns.join("")}turn 21`);
  await expect(client.send("count", { contextId: firstSessionId })).rejects.toThrow("belongs to another protocol");
});

test("a stopped process keeps its run, and a killed process's run is taken over", async () => {
  const { cwd, startA2aServer } = createProcessLauncher();
  const [owner, other] = await Promise.all([startA2aServer(), startA2aServer()]);
  const { id } = await owner.client.send("wait", { wait: false });
  await owner.process.waitForOutput(/waiting/);
  owner.process.child.kill("SIGSTOP");
  // Long enough for two recovery sweeps.
  await sleep(2500);
  expect(other.process.stderr).not.toContain("waiting");
  await owner.process.stop();
  await other.process.waitForOutput(/waiting/);
  writeFileSync(join(cwd, "go"), "");
  await waitUntil(async () => (await other.client.get(id)).state === "completed");
});
