import { execFile } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { extractCodeBlocks } from "../docs/code-blocks.ts";
import { REPOSITORY_ROOT, writeTypeScriptProject } from "../support/tsc.ts";
import { startA2AServer } from "./fixture.ts";

const markdown = readFileSync(join(REPOSITORY_ROOT, "docs/a2a.md"), "utf8");

/** In a console block, a command starts with "$ " and its continuation lines are indented. Other lines are output. */
const isCommand = (line) => /^(\$ | {2})/.test(line);

test("the shell commands in docs/a2a.md print the documented output", async () => {
  const projectDirectory = writeTypeScriptProject({ "agent.ts": extractCodeBlocks("a2a.md", markdown)[0].source });
  onTestFinished(() => rmSync(projectDirectory, { recursive: true }));
  const { url } = await startA2AServer((await import(join(projectDirectory, "agent.ts"))).default);
  const lines = [...markdown.matchAll(/^```console\n(.*?)\n```/gms)].flatMap(([, block]) => block.split("\n"));
  const commands = lines.filter(isCommand).map((line) => line.replace(/^\$ /, ""));
  const script = commands.join("\n").replace("http://127.0.0.1:4747", url);
  const env = { PATH: `${dirname(process.execPath)}${delimiter}${process.env.PATH}` };
  const { stdout } = await promisify(execFile)("sh", ["-ec", script], { cwd: projectDirectory, env });
  expect(stdout.trimEnd().split("\n")).toEqual(lines.filter((line) => !isCommand(line)));
});
