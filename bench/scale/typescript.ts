// Start-up and type-checking time of a TypeScript agent, by the number of nodes in its graph.
import { deepEqual } from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { generateLargeProgram } from "../../test/graph/large-program.ts";
import { runTsc, writeTypeScriptProject } from "../../test/support/tsc.ts";
import { AcpClient } from "../clients/acp.ts";
import { createStdioTransport } from "../clients/acp-transports.ts";
import { CLI_ARGS } from "../harness/graphport.ts";
import type { Sandbox } from "../harness/sandbox.ts";
import type { GrowthScenario, Timing } from "./growth.ts";

const AGENT_FILE = "agent.ts";
const SIZE_IN_NODES = { unit: "nodes", baseSize: 20 };

/** Measures the first start after an edit, or if `isCacheWarm` the second, when the loader can use its cache. */
function createStartUpScenario(name: string, { isCacheWarm }: { isCacheWarm: boolean }): GrowthScenario {
  const setUp: GrowthScenario["setUp"] = async (sandbox) => async (nodeCount) => {
    // The timestamp makes the source unique, so that no earlier cache entry matches it.
    writeFileSync(join(sandbox.directory, AGENT_FILE), `${generateLargeProgram(nodeCount)} // ${performance.now()}`);
    if (isCacheWarm) await measureStartUp(sandbox);
    return measureStartUp(sandbox);
  };
  return { ...SIZE_IN_NODES, name, setUp };
}

async function measureStartUp(sandbox: Sandbox): Promise<Timing> {
  const server = sandbox.startProcess([...CLI_ARGS, "acp", AGENT_FILE]);
  await AcpClient.connect(createStdioTransport(server));
  const wallMs = performance.now() - server.spawnedAt;
  const { cpuMs } = await server.getUsage();
  await server.kill();
  return { wallMs, cpuMs };
}

async function measureTypeCheck(nodeCount: number): Promise<Timing> {
  const projectDirectory = writeTypeScriptProject({ [AGENT_FILE]: generateLargeProgram(nodeCount) });
  const startedAt = performance.now();
  const { diagnostics } = runTsc(projectDirectory);
  const wallMs = performance.now() - startedAt;
  rmSync(projectDirectory, { recursive: true });
  deepEqual(diagnostics, []);
  return { wallMs };
}

export const typeScriptScenarios: GrowthScenario[] = [
  createStartUpScenario("start-up-ts", { isCacheWarm: true }),
  createStartUpScenario("start-up-ts-edited", { isCacheWarm: false }),
  { ...SIZE_IN_NODES, name: "type-check", setUp: async () => measureTypeCheck },
];
