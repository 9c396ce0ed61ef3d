import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { workspaceTools } from "../../src/tools/index.ts";
import { createTempProject } from "../support/project.ts";
import { finishRun, isProcessRunning, readTextFile, startRun } from "./fixtures.ts";

const POLL_OPTIONS = { timeout: 30_000 };

async function startCommand(command: string, { root = createTempProject(), timeoutSeconds = 50 } = {}) {
  const { run } = await startRun(workspaceTools, [["run_command", { command, timeoutSeconds }]], { root });
  return { run, root };
}

async function runCommand(...args: Parameters<typeof startCommand>) {
  const { run } = await startCommand(...args);
  const [result] = await finishRun(run);
  return result;
}

test("a command runs in the session's directory, and only after approval", async () => {
  const { run, root } = await startCommand("touch marker; pwd; echo warning >&2; cat");
  expect((await run.settled()).questions).toMatchObject([
    { prompt: expect.stringContaining("touch marker"), remember: "command:touch marker; pwd; echo warning >&2; cat" },
  ]);
  expect(existsSync(join(root, "marker"))).toBe(false);
  expect(await finishRun(run)).toMatchObject([{ content: `${root}\nwarning\n` }]);
});

test("the result of a failed command contains its output and exit code", async () => {
  expect(await runCommand("echo bad; exit 3")).toMatchObject({ failed: true, content: "bad\n[Exit code 3.]" });
});

test("a command inherits environment variables except secrets", async () => {
  onTestFinished(() => {
    vi.unstubAllEnvs();
  });
  const secretNames = ["GRAPHPORT_TOKENS", "GRAPHPORT_STORE", "OPENAI_API_KEY", "HF_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"];
  secretNames.push("OTEL_EXPORTER_OTLP_HEADERS", "SMTP_PASS", "PGPASSWORD");
  for (const name of secretNames) vi.stubEnv(name, "fake-secret");
  vi.stubEnv("DATABASE_URL", "postgresql://me:fake-secret@db/app");
  vi.stubEnv("DB", "postgres://db/app?user=me&password=fake-secret");
  secretNames.push("DATABASE_URL", "DB");
  vi.stubEnv("MY_SETTING", "kept");
  const result = await runCommand(`echo ${[...secretNames, "MY_SETTING"].map((name) => `$${name}`).join(" ")}`);
  expect(result?.content).toBe("kept\n");
});

test("long output is truncated in the middle", async () => {
  const content = (await runCommand("seq 1 500000"))?.content;
  expect(content?.length).toBeLessThan(30_100);
  expect(content).toMatch(/^1\n2\n.*characters omitted.*\n500000\n$/s);
});

test("a command is killed after `timeoutSeconds`, and its partial output is returned", async () => {
  const result = await runCommand("echo started; sleep 60", { timeoutSeconds: 1 });
  expect(result).toMatchObject({ failed: true, content: "started\n[Timed out after 1 s.]" });
});

test("background processes are killed when the command exits", async () => {
  const pid = Number((await runCommand("sleep 60 & echo $!"))?.content);
  expect(pid).toBeGreaterThan(0);
  await expect.poll(() => isProcessRunning(pid), POLL_OPTIONS).toBe(false);
});

test("cancellation kills the process tree, including a detached child that ignores SIGTERM", async () => {
  const script = `
    const child = require("node:child_process").spawn("sh", ["-c", "trap '' TERM; exec sleep 60"], { detached: true });
    require("node:fs").writeFileSync("pids", process.pid + " " + child.pid + "\\n");`;
  const { run, root } = await startCommand("node tree.cjs | cat", {
    root: createTempProject({ "tree.cjs": script, pids: "" }),
  });
  await run.answer((await run.settled()).questions[0]?.id ?? "", true);
  await expect.poll(() => readTextFile(root, "pids"), POLL_OPTIONS).toContain("\n");
  const pids = readTextFile(root, "pids").split(" ").map(Number);
  expect(pids.map(isProcessRunning)).toEqual([true, true]);
  await run.cancel();
  await expect.poll(() => pids.map(isProcessRunning), POLL_OPTIONS).toEqual([false, false]);
});

test("a local command fails if `roots` is empty", async () => {
  const { run } = await startRun(workspaceTools, [["run_command", { command: "true" }]], { services: { roots: [] } });
  expect(await finishRun(run)).toMatchObject([{ failed: true, content: expect.stringContaining("outside") }]);
});
