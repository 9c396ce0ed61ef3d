import type { Agent } from "../core/agent.ts";
import { GraphportError } from "../core/errors.ts";
import { Runtime, type RuntimeOptions } from "../runtime/index.ts";

export type Runtimes = readonly [Runtime, ...Runtime[]];

/** Opens a runtime for each agent, none of which resumes runs yet. If one fails to open, closes the others. */
export async function openRuntimes(agents: readonly Agent[], options: RuntimeOptions): Promise<Runtimes> {
  assertDistinctNames(agents);
  const runtimes: Runtime[] = [];
  try {
    for (const agent of agents) runtimes.push(await Runtime.open(agent, { ...options, resume: false }));
  } catch (error) {
    await closeRuntimes(runtimes);
    throw error;
  }
  const [first, ...others] = runtimes;
  if (first === undefined) throw new GraphportError("invalid_input", "The list of agents to serve is empty.");
  return [first, ...others];
}

/** The runtimes share one grace period. If one fails to close, this rejects only after the others have closed. */
export async function closeRuntimes(
  runtimes: readonly Runtime[],
  options?: { readonly graceMs?: number },
): Promise<void> {
  const closePromises = runtimes.map((runtime) => runtime.close(options));
  await Promise.allSettled(closePromises);
  await Promise.all(closePromises);
}

function assertDistinctNames(agents: readonly Agent[]): void {
  const duplicate = agents.find(({ name }, index) => agents.findIndex((other) => other.name === name) < index);
  if (duplicate === undefined) return;
  throw new GraphportError(
    "invalid_input",
    `Two agents have the name "${duplicate.name}". A name identifies an agent's path and its threads, so rename one.`,
  );
}
