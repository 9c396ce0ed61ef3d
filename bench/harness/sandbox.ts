import { type ChildProcessByStdio, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempDisposableSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";
import { bundleModule, TEMP_DIRECTORY } from "./bundle.ts";

/** Variables that would change the configuration of graphport or of a peer. */
const EXCLUDED_VARIABLE_PATTERN = /^(GRAPHPORT|LANG(CHAIN|SMITH))_/;

export interface ResourceUsage {
  /** User and system time of all threads. */
  readonly cpuMs: number;
  readonly peakMemoryMb: number;
}

/** A Node.js child process that reports its resource usage. */
export interface MeasuredProcess {
  readonly child: ChildProcessByStdio<Writable, Readable, null>;
  /** The value of `performance.now()` when the process was spawned. */
  readonly spawnedAt: number;
  getUsage(): Promise<ResourceUsage>;
  /** Resolves to the first URL that the process prints on stdout. */
  waitForUrl(): Promise<string>;
  /** Sends SIGKILL and waits for the exit. */
  kill(): Promise<void>;
}

/** A temporary directory in which measured processes run. */
export interface Sandbox {
  readonly directory: string;
  startProcess(nodeArgs: readonly string[], extraEnv?: NodeJS.ProcessEnv): MeasuredProcess;
}

/** Runs `callback` with a new sandbox, then stops the sandbox's processes and removes its directory. */
export async function withSandbox<T>(callback: (sandbox: Sandbox) => Promise<T>): Promise<T> {
  const reporterUrl = pathToFileURL(await bundleModule("harness/usage-reporter.ts")).href;
  using directory = createTempDirectory();
  const inheritedEnv = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !EXCLUDED_VARIABLE_PATTERN.test(name)),
  );
  const processes: MeasuredProcess[] = [];
  const startProcess: Sandbox["startProcess"] = (nodeArgs, extraEnv) => {
    const env = { ...inheritedEnv, XDG_STATE_HOME: directory.path, ...extraEnv };
    const measuredProcess = spawnNode(["--import", reporterUrl, ...nodeArgs], { cwd: directory.path, env });
    processes.push(measuredProcess);
    return measuredProcess;
  };
  try {
    return await callback({ directory: directory.path, startProcess });
  } finally {
    await Promise.all(processes.map(stopProcess));
  }
}

export function createTempDirectory(): { readonly path: string } & Disposable {
  mkdirSync(TEMP_DIRECTORY, { recursive: true });
  return mkdtempDisposableSync(join(TEMP_DIRECTORY, "run-"));
}

/** Returns the total size of the SQLite database `fileName` in `directory`, including its WAL and index files. */
export function getDatabaseBytes(directory: string, fileName: string): number {
  const fileNames = readdirSync(directory).filter((name) => name.startsWith(fileName));
  return fileNames.reduce((sum, name) => sum + statSync(join(directory, name)).size, 0);
}

function spawnNode(args: readonly string[], options: { cwd: string; env: NodeJS.ProcessEnv }): MeasuredProcess {
  const spawnedAt = performance.now();
  const child = spawn(process.execPath, args, {
    ...options,
    stdio: ["pipe", "pipe", "inherit", "ipc"],
  }) as MeasuredProcess["child"];
  return {
    child,
    spawnedAt,
    async getUsage() {
      child.send("usage");
      const [usage] = await once(child, "message");
      return usage;
    },
    async waitForUrl() {
      for await (const line of createInterface(child.stdout)) {
        const url = /http:\/\/[\w.]+:\d+/.exec(line)?.[0];
        if (url) return url;
      }
      throw new Error(`The process exited before it printed a URL: node ${args.join(" ")}`);
    },
    async kill() {
      child.kill("SIGKILL");
      await once(child, "exit");
    },
  };
}

/** Closes the IPC channel instead of sending a signal, because `--cpu-prof` writes its profile only on a normal exit. */
async function stopProcess({ child }: MeasuredProcess): Promise<void> {
  if (!child.connected) return;
  child.disconnect();
  await once(child, "exit");
}
