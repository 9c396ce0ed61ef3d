import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { createTempProject } from "./project.ts";
import { REPOSITORY_ROOT } from "./tsc.ts";
import { waitUntil } from "./wait-until.ts";

/** The entry point of the built `graphport` command. */
export const CLI_PATH = join(REPOSITORY_ROOT, "dist/cli.js");

/** Environment variables that a child process does not inherit, because they would change its behaviour. */
const EXCLUDED_VARIABLE_PATTERN = /^(GRAPHPORT_|OPENAI_|FORCE_COLOR)/;

export interface SpawnProcessOptions {
  /** Default: an empty temporary directory. A module there can import "graphport" without installing it. */
  readonly cwd?: string;
  readonly env?: Record<string, string | undefined>;
}

/** Spawns `command` with XDG_STATE_HOME set to `.state` in `cwd`, and kills it when the test finishes. */
export function spawnProcess(
  command: string,
  args: readonly string[],
  { cwd = createTempProject(), env }: SpawnProcessOptions = {},
) {
  const inheritedVariables = Object.entries(process.env).filter(([name]) => !EXCLUDED_VARIABLE_PATTERN.test(name));
  const child = spawn(command, args, {
    cwd,
    env: { ...Object.fromEntries(inheritedVariables), XDG_STATE_HOME: join(cwd, ".state"), ...env },
  });
  // No encoding is set on the streams, so that a test can also read bytes from `child.stdout`.
  const stdoutChunks: Buffer[] = [];
  const stderrChunks: Buffer[] = [];
  child.stdout.on("data", (chunk) => stdoutChunks.push(chunk));
  child.stderr.on("data", (chunk) => stderrChunks.push(chunk));
  // Ignores EPIPE from writes after the process has exited.
  child.stdin.on("error", () => {});
  const exited = once(child, "close").then(([code, signal]) => (code ?? signal) as number | NodeJS.Signals);
  const handle = {
    child,
    cwd,
    /** Resolves to the exit code, or to the signal that killed the process. */
    exited,
    get stdout() {
      return Buffer.concat(stdoutChunks).toString();
    },
    get stderr() {
      return Buffer.concat(stderrChunks).toString();
    },
    stop(signal: NodeJS.Signals = "SIGKILL") {
      child.kill(signal);
      return exited;
    },
    /** Resolves to the first match of `pattern` in stdout or stderr. */
    waitForOutput: (pattern: RegExp) =>
      waitUntil(
        () => pattern.exec(handle.stdout) ?? pattern.exec(handle.stderr),
        () => `${pattern} in:\n${handle.stdout}\n${handle.stderr}`,
      ) as Promise<RegExpExecArray>,
  };
  onTestFinished(async () => {
    await handle.stop();
  });
  return handle;
}

/** Spawns `graphport` with `args`. */
export function spawnCli(args: readonly string[], options?: SpawnProcessOptions) {
  return spawnProcess(process.execPath, [CLI_PATH, ...args], options);
}

/** Runs `graphport` with `options.input` on stdin, and resolves when it exits. */
export async function runCli(args: readonly string[], options: SpawnProcessOptions & { readonly input?: string } = {}) {
  const handle = spawnCli(args, options);
  handle.child.stdin.end(options.input);
  const status = await handle.exited;
  return { status, stdout: handle.stdout, stderr: handle.stderr };
}

/** Spawns `graphport serve`, on a free port unless `args` has `--port`, and resolves when it is listening. */
export async function startServer(args: readonly string[] = [], options?: SpawnProcessOptions) {
  const handle = spawnCli(["serve", "--port", "0", ...args], options);
  const [, url = "", port] = (await waitUntil(
    () => {
      const { exitCode } = handle.child;
      if (exitCode !== null) throw new Error(`The server exited with code ${exitCode}: ${handle.stderr}`);
      return /^Serving .* at (\S+:(\d+))\n/m.exec(handle.stdout);
    },
    () => `the server to listen: ${handle.stderr}`,
  )) as RegExpExecArray;
  return Object.assign(handle, { url, port: Number(port) });
}
