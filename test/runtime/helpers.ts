import { agent, END, graph, list, memoryStore, START } from "../../src/index.ts";
import { openRuntime } from "../support/runtime.ts";

export const createGraphAgent = (agentGraph) => agent({ name: "test", graph: agentGraph });

/** Builds a graph whose only node is named `node`. */
export const createSingleNodeGraph = (channels, node, nodeOptions = {}) =>
  graph(channels)
    .nodes({ node }, { node: nodeOptions })
    .edges({ [START]: "node", node: END });

export const createSingleNodeAgent = (channels, node, nodeOptions = {}) =>
  createGraphAgent(createSingleNodeGraph(channels, node, nodeOptions));

/** Builds an agent that runs `first` and then `second`, with one list channel, `out`. */
export const createTwoNodeAgent = (first, second) =>
  createGraphAgent(
    graph({ out: list() })
      .nodes({ first, second })
      .edges({ [START]: "first", first: "second", second: END }),
  );

/** Sends `message` to `thread` and returns the run's view once the run pauses or ends. */
export async function sendAndSettle(thread, message) {
  const run = await thread.send(message);
  return run.settled();
}

/** Runs `testAgent` until it pauses. `restart` closes the runtime and returns the run's handle from a new one. */
export async function startPausedRun(testAgent, options = {}) {
  const runtimeOptions = { store: memoryStore(), ...options };
  let runtime = await openRuntime(testAgent, runtimeOptions);
  const run = await runtime.thread({ id: "t" }).send("go");
  const { questions } = await run.settled();
  async function restart(nextAgent = testAgent, nextOptions = {}) {
    await runtime.close({ graceMs: 0 });
    runtime = await openRuntime(nextAgent, { ...runtimeOptions, ...nextOptions });
    return runtime.run(run.id);
  }
  return { run, questions, restart, getThread: () => runtime.thread({ id: "t" }) };
}

/** Answers the oldest open question, and returns the run's view once the run pauses again or ends. */
export async function answerAndSettle(run, value) {
  await run.answer(run.view().questions[0].id, value);
  return run.settled();
}

export const filterEvents = (run, type) => run.events().filter((event) => event.type === type);

/** Wraps `store` so that its connections call `interceptor(callMethod, ...args)` in place of `methodName`. */
export function interceptMethod(store, methodName, interceptor) {
  return {
    async connect(options) {
      const connection = await store.connect(options);
      const value = (...args) => interceptor(() => connection[methodName](...args), ...args);
      return Object.create(connection, { [methodName]: { value } });
    },
  };
}

/** Wraps `store` to record how many commits are read, and the start sequence number of each `readCommits` call. */
export function spyOnReads(store) {
  const spy = {
    commitCount: 0,
    startSequences: [] as number[],
    async connect(options) {
      const connection = await store.connect(options);
      async function readCommits(threadKey, startSequence, limit) {
        spy.startSequences.push(startSequence);
        const page = await connection.readCommits(threadKey, startSequence, limit);
        spy.commitCount += page?.commits.length ?? 0;
        return page;
      }
      async function readRun(principal, runId) {
        const run = await connection.readRun(principal, runId);
        spy.commitCount += run?.commits.length ?? 0;
        return run;
      }
      return Object.create(connection, { readCommits: { value: readCommits }, readRun: { value: readRun } });
    },
  };
  return spy;
}
