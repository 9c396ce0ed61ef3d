import { type Agent, END, graph, memoryStore, START } from "../../src/index.ts";
import { createCrashableStore } from "../support/fault-injection.ts";
import { openRuntime } from "../support/runtime.ts";

/** Builds a graph that runs `nodes` in their declared order. */
export function createSequence(channels, nodes) {
  const names = [START, ...Object.keys(nodes)];
  return graph(channels)
    .nodes(nodes)
    .edges(Object.fromEntries(names.map((name, index) => [name, names[index + 1] ?? END])));
}

export const requestApproval = (ctx, key = "ok") => ctx.approve(key, { title: "Continue?" });

/** One thread in one store, served by one runtime at a time. */
export function createDeployment(store = memoryStore()) {
  let runtime: Awaited<ReturnType<typeof openRuntime>> | undefined;
  let crashableStore: ReturnType<typeof createCrashableStore>;
  const deployment = {
    get thread() {
      return runtime.thread({ id: "t" });
    },
    async deploy(agent: Agent) {
      await runtime?.close({ graceMs: 0 });
      crashableStore = createCrashableStore(store);
      runtime = await openRuntime(agent, { store: crashableStore });
    },
    crash: () => crashableStore.kill(),
    getRun: (id: string) => runtime.run(id),
    /** Resolves to the run's view once it pauses or ends. */
    async send(text: string) {
      const run = await deployment.thread.send(text);
      return { ...(await run.settled()), id: run.id };
    },
    async approve({ id }: { id: string }) {
      const run = await runtime.run(id);
      await run.answer(run.view().questions[0].id, true);
      return { ...(await run.settled()), id };
    },
    async cancel({ id }: { id: string }) {
      await (await runtime.run(id)).cancel();
    },
  };
  return deployment;
}

export async function deployAgent(agent: Agent) {
  const deployment = createDeployment();
  await deployment.deploy(agent);
  return deployment;
}
