import { join } from "node:path";
import { options } from "../options.ts";
import { bundleModule, PROJECT_ROOT } from "./bundle.ts";
import type { MeasuredProcess, Sandbox } from "./sandbox.ts";

export interface GraphportOptions {
  /** A module path relative to bench/. Default: the scripted agent. */
  readonly agent?: string;
  /** Default: the SQLite file `STORE_FILE` in the sandbox, with the settings of the default store. */
  readonly store?: string;
  readonly flags?: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
}

export const STORE_FILE = "state.db";

const PROFILER_ARGS = [
  "--cpu-prof",
  "--cpu-prof-interval=250",
  `--cpu-prof-dir=${join(PROJECT_ROOT, ".tmp/profiles")}`,
];

/** The Node.js arguments that run the built CLI. */
export const CLI_ARGS: readonly string[] = [
  ...(options.profile ? PROFILER_ARGS : []),
  join(PROJECT_ROOT, "dist/cli.js"),
];

export async function startGraphport(
  sandbox: Sandbox,
  command: "acp" | "serve",
  { agent = "agents/scripted.ts", store = STORE_FILE, flags = [], env }: GraphportOptions = {},
): Promise<MeasuredProcess> {
  const agentPath = await bundleModule(agent);
  const portFlags = command === "serve" ? ["--port", "0"] : [];
  return sandbox.startProcess([...CLI_ARGS, command, agentPath, "--store", store, ...portFlags, ...flags], env);
}
