import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { runCli } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { REPOSITORY_ROOT, runTsc, writeTypeScriptProject } from "../support/tsc.ts";

test("init writes an agent that runs and type-checks, and never overwrites a file", async () => {
  const cwd = createTempProject({ "package.json": '{ "type": "commonjs" }' });
  const { status, stdout } = await runCli(["init"], { cwd });
  expect(status).toBe(0);
  expect(/npm install '?(.*?)'?\n/.exec(stdout)?.[1]).toBe(resolve(REPOSITORY_ROOT));
  const parseEditorEntry = (text: string) => JSON.parse(/^{$.*?^}$/ms.exec(text)?.[0] ?? "").agent_servers["my-agent"];
  expect(parseEditorEntry(stdout)).toEqual({
    ...parseEditorEntry(readFileSync(join(REPOSITORY_ROOT, "docs/acp.md"), "utf8")),
    command: process.execPath,
    args: [join(REPOSITORY_ROOT, "dist/cli.js"), "acp", join(cwd, "agent.ts")],
  });
  const reply = await runCli(["chat", "hello"], { cwd });
  expect(reply).toEqual({ status: 0, stdout: "Hello! This is turn 1, and you said: hello\n", stderr: "" });
  expect((await runCli(["chat", "publish"], { cwd })).status).toBe(3);

  const typeCheckProject = writeTypeScriptProject({ "agent.ts": readFileSync(join(cwd, "agent.ts"), "utf8") });
  onTestFinished(() => rmSync(typeCheckProject, { recursive: true }));
  expect(runTsc(typeCheckProject).diagnostics).toEqual([]);

  writeFileSync(join(cwd, "agent.ts"), "mine");
  expect((await runCli(["init"], { cwd })).stdout).toContain("was not changed");
  expect(readFileSync(join(cwd, "agent.ts"), "utf8")).toBe("mine");
});
