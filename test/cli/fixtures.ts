import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CLI_PATH, type SpawnProcessOptions, spawnProcess } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { waitUntil } from "../support/wait-until.ts";

/** Creates a project with a copy of this directory's `agent.ts`, and no graphport installed. */
export function createAgentProject(files: Record<string, string> = {}) {
  return createTempProject({ "agent.ts": readFileSync(join(import.meta.dirname, "agent.ts"), "utf8"), ...files });
}

export function runGit(cwd: string, ...args: string[]) {
  const config = ["user.name=Test", "user.email=test@example.com", "commit.gpgsign=false", "tag.gpgsign=false"];
  const env = { PATH: process.env.PATH };
  return execFileSync("git", [...config.flatMap((entry) => ["-c", entry]), ...args], { cwd, env, encoding: "utf8" });
}

/** Creates a repository with one commit for each subject, oldest first. A subject such as `v1` is a tag. */
export function createRepository(...subjects: string[]) {
  const directory = createTempProject();
  runGit(directory, "init", "--quiet");
  for (const subject of subjects) {
    if (/^v[\d.]+$/.test(subject)) runGit(directory, "tag", subject);
    else runGit(directory, "commit", "--quiet", "--allow-empty", "-m", subject);
  }
  return directory;
}

/** Runs `graphport` on a real pseudo-terminal. */
export function startInTerminal(args: string[], options: SpawnProcessOptions) {
  const command = [process.execPath, CLI_PATH, ...args];
  const commandLine = `exec ${command.map((word) => `'${word}'`).join(" ")}`;
  const scriptArgs =
    process.platform === "linux" ? ["-qfec", commandLine, "/dev/null"] : ["-q", "/dev/null", ...command];
  const started = spawnProcess("script", scriptArgs, {
    ...options,
    env: { TERM: "xterm", NO_COLOR: "1", ...options.env },
  });
  let searchOffset = 0;
  return Object.assign(started, {
    sendKeys: (keys: string) => void started.child.stdin.write(keys),
    /** Waits until `text` appears after the previous match. */
    async waitForText(text: string) {
      await waitUntil(
        () => started.stdout.includes(text, searchOffset),
        () => `${text} in:\n${started.stdout.slice(searchOffset)}`,
      );
      searchOffset = started.stdout.indexOf(text, searchOffset) + text.length;
    },
  });
}
