// The commands that delete threads: `prune` and `erase`.
import { Runtime } from "../../runtime/index.ts";
import { type AgentFlags, type AgentSetup, formatAgentNames, setUpAgents } from "../setup.ts";

export async function runPrune(
  modulePaths: readonly string[],
  flags: AgentFlags & { olderThan: number },
): Promise<void> {
  const setup = await setUpAgents(modulePaths, flags);
  const cutoff = new Date(Math.max(Date.now() - flags.olderThan, 0));
  const threadCount = await deleteFromStores(setup, (runtime) => runtime.prune(cutoff));
  console.log(`Removed ${threadCount} finished ${formatThreadNoun(threadCount)} of ${formatAgentNames(setup.agents)}.`);
}

export async function runErase(
  modulePaths: readonly string[],
  flags: AgentFlags & { principal: string },
): Promise<void> {
  const { principal } = flags;
  const setup = await setUpAgents(modulePaths, flags);
  const threadCount = await deleteFromStores(setup, (runtime) => runtime.erasePrincipal(principal));
  console.log(
    `Erased ${threadCount} ${formatThreadNoun(threadCount)} of "${principal}" from ${formatAgentNames(setup.agents)}.`,
  );
}

/** Calls `deleteThreads` for each agent in each store, and resolves to the total number of deleted threads. */
async function deleteFromStores(
  setup: AgentSetup,
  deleteThreads: (runtime: Runtime) => Promise<number>,
): Promise<number> {
  let threadCount = 0;
  for (const store of new Set([setup.store, setup.editorStore])) {
    for (const agent of setup.agents) {
      await using runtime = await Runtime.open(agent, { ...setup, store, resume: false });
      threadCount += await deleteThreads(runtime);
    }
  }
  return threadCount;
}

function formatThreadNoun(count: number): string {
  return count === 1 ? "thread" : "threads";
}
