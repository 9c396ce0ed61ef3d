import * as fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { agent, END, graph, memoryStore, messages, reducer, START, subgraph, value } from "../../src/index.ts";
import { toolLoop } from "../../src/model/index.ts";
import { tool } from "../../src/tools/index.ts";
import { providers } from "../model/fixtures.ts";
import { interceptAppends } from "../support/fault-injection.ts";
import { startModelServer } from "../support/model-server.ts";
import { createGate, waitForever } from "../support/runtime.ts";
import { createDeployment, createSequence, deployAgent, requestApproval } from "./helpers.ts";

const WAITING = expect.stringContaining("waiting");
const CANCELLED = expect.stringContaining("cancelled");

const createCall = (content: string, callId = "c") => ({
  role: "assistant",
  content,
  toolCalls: [{ id: callId, name: "tool", input: {} }],
});
const createResult = (content: string) => ({ role: "tool", toolCallId: "c", content });
const getContents = async ({ thread }) => (await thread.state()).messages.map(({ content }) => content);
const wrapInSubgraph = (child) => createSequence({ messages: messages() }, { child: subgraph(child) });

/** Makes `roundCount` calls that all have one id and need approval. `label` distinguishes parallel instances. */
function createLoop(roundCount: number) {
  const channels = { messages: messages(), label: value(""), round: value(0) };
  const getName = (state, ctx) => `${ctx.input.text}${state.label}.${state.round}`;
  const round = createSequence(channels, {
    call: (state, ctx) => ({ messages: [createCall(`call ${getName(state, ctx)}`)] }),
    async execute(state, ctx) {
      await requestApproval(ctx);
      return { messages: [createResult(`result ${getName(state, ctx)}`)] };
    },
  });
  return graph(channels)
    .nodes({
      start: () => ({ round: 0 }),
      round: subgraph(round),
      count: (state) => ({ round: state.round + 1 }),
    })
    .edges({
      [START]: "start",
      start: "round",
      round: "count",
      count: (state) => (state.round < roundCount ? "round" : END),
    });
}

function createRootLoop(roundCount: number) {
  return graph({ messages: messages(), round: value(0) })
    .nodes({
      start: () => ({ round: 0 }),
      call: (state, ctx) => ({ messages: [createCall(`call ${ctx.input.text}.${state.round}`)] }),
      async execute(state, ctx) {
        await requestApproval(ctx);
        return { messages: [createResult(`result ${ctx.input.text}.${state.round}`)], round: state.round + 1 };
      },
    })
    .edges({
      [START]: "start",
      start: "call",
      call: "execute",
      execute: (state) => (state.round < roundCount ? "call" : END),
    });
}

const createFanOut = (child) =>
  graph({ messages: messages() })
    .nodes({ child: subgraph(child) })
    .edges({ [START]: (_state, send) => ["x", "y"].map((label) => send("child", { label })), child: END });

test.each([
  ["the root graph", createRootLoop(3), 3],
  ["a subgraph in a loop", createLoop(3), 3],
  ["a loop in a subgraph", wrapInSubgraph(createRootLoop(3)), 3],
  ["parallel nested subgraphs", createFanOut(createLoop(2)), 4],
])("with calls in %s, each is followed by its own result in any interleaving", async (_name, flow, callsPerRun) => {
  const command = fc.record({
    type: fc.constantFrom("send", "answer", "answer", "answer", "answer", "cancel", "restart", "migrate"),
    runIndex: fc.nat(),
    questionIndex: fc.nat(),
  });
  const property = fc.asyncProperty(fc.array(command, { minLength: 8, maxLength: 25 }), async (commands) => {
    let version = 0;
    const createAgent = () => agent({ name: "test", graph: flow, version: `${version}`, migrate: (state) => state });
    const deployment = await deployAgent(createAgent());
    let previousContents: string[] = [];
    for (const [index, { type, runIndex, questionIndex }] of commands.entries()) {
      const openRuns = await deployment.thread.openRuns();
      const run = openRuns[runIndex % openRuns.length];
      if (type === "migrate") version++;
      if (type === "restart" || type === "migrate") await deployment.deploy(createAgent());
      else if (type === "send" || !run) await deployment.send(`run${index}`);
      else if (type === "cancel") await run.cancel();
      else {
        const { questions, prompt } = run.view();
        await run.answer(questions[questionIndex % questions.length].id, true);
        const { status } = await run.settled();
        expect(status).toMatch(/paused|completed/);
        const results = (await getContents(deployment)).filter((text) =>
          new RegExp(`^result ${prompt.parts[0].text}\\D`).test(text),
        );
        if (status === "completed") expect(results).toHaveLength(callsPerRun);
      }
      const contents: string[] = await getContents(deployment);
      const isResult = (text: string) => /^result|waiting|cancelled/.test(text);
      for (const [position, text] of contents.entries()) {
        expect(isResult(text)).toBe(contents[position - 1]?.startsWith("call") ?? false);
        if (text.startsWith("result")) expect(contents[position - 1]).toBe(text.replace("result", "call"));
        if (!previousContents[position]?.includes("waiting")) expect(text).toBe(previousContents[position] ?? text);
      }
      const calls = contents.filter((text) => text.startsWith("call"));
      expect(new Set(calls).size).toBe(calls.length);
      const questions = (await deployment.thread.openRuns()).flatMap((openRun) => openRun.view().questions);
      expect(contents.filter((text) => text.includes("waiting"))).toHaveLength(questions.length);
      previousContents = contents;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

/** A run whose message is not "pause" only applies `otherUpdate`. */
function createCallAgent(finish, { otherUpdate = () => undefined, channels = {}, ...options } = {}) {
  const flow = graph({ messages: messages(), ...channels })
    .nodes({
      call: (state, ctx) =>
        ctx.input.text === "pause" ? { messages: [{ ...createCall("call"), id: "m" }] } : otherUpdate(state),
      execute: async (_state, ctx) => (ctx.input.text === "pause" && (await requestApproval(ctx)) ? finish() : null),
      after: () => options.after?.(),
    })
    .edges({ [START]: "call", call: "execute", execute: "after", after: END });
  return agent({ name: "test", graph: flow, version: options.version, migrate: options.migrate });
}

const fail = () => {
  throw new Error("failed");
};

test.each([
  ["fails", fail, ["call", CANCELLED]],
  ["ends without a result", () => undefined, ["call", CANCELLED]],
  ["edits its call", () => ({ messages: [{ ...createCall("edit"), id: "m" }, createResult("ok")] }), ["edit", "ok"]],
  ["withdraws its call", () => ({ messages: [{ id: "m", role: "assistant", content: "edit" }] }), ["edit"]],
])("no placeholder remains after a run %s", async (_name, finish, expectedContents) => {
  const deployment = await deployAgent(createCallAgent(finish));
  const run = await deployment.send("pause");
  await deployment.send("other");
  expect(await getContents(deployment)).toEqual(["pause", "call", WAITING, "other"]);
  await deployment.approve(run);
  expect(await getContents(deployment)).toEqual(["pause", ...expectedContents, "other"]);
});

test("no placeholder remains if a reducer rejects the run's writes", async () => {
  const stock = reducer(1, (count, quantity: number) => (quantity > count ? fail() : count - quantity));
  const options = { channels: { stock }, otherUpdate: () => ({ stock: 1 }) };
  const deployment = await deployAgent(createCallAgent(() => ({ stock: 1, messages: [createResult("ok")] }), options));
  const run = await deployment.send("pause");
  await deployment.send("other");
  expect((await deployment.approve(run)).status).toBe("failed");
  expect(await getContents(deployment)).toEqual(["pause", "call", CANCELLED, "other"]);
});

test("a result is dropped if a later run has trimmed its call from the history", async () => {
  const otherUpdate = (state) => ({ messages: { replace: state.messages.slice(-1) } });
  const deployment = await deployAgent(createCallAgent(() => ({ messages: [createResult("ok")] }), { otherUpdate }));
  const run = await deployment.send("pause");
  await deployment.send("other");
  expect((await deployment.approve(run)).status).toBe("completed");
  expect(await getContents(deployment)).toEqual(["other"]);
});

test("a cancellation under a graph without the channel closes the placeholder", async () => {
  const oldAgent = createCallAgent(() => undefined);
  const deployment = await deployAgent(oldAgent);
  const run = await deployment.send("pause");
  await deployment.deploy(agent({ name: "test", graph: createSequence({ history: messages() }, {}) }));
  await deployment.cancel(run);
  await deployment.deploy(oldAgent);
  expect(await getContents(deployment)).toEqual(["pause", "call", CANCELLED]);
});

test("a result that was committed before a crash and a migration replaces its placeholder", async () => {
  const hasCommitted = createGate();
  const finish = () => ({ messages: [createResult("ok")] });
  const hang = () => {
    hasCommitted.release();
    return waitForever();
  };
  const deployment = await deployAgent(createCallAgent(finish, { after: hang }));
  const run = await deployment.getRun((await deployment.send("pause")).id);
  await run.answer(run.view().questions[0].id, true);
  await hasCommitted;
  await deployment.crash();
  await deployment.deploy(createCallAgent(finish, { version: "2", migrate: (state) => state }));
  expect((await (await deployment.getRun(run.id)).settled()).status).toBe("completed");
  expect(await getContents(deployment)).toEqual(["pause", "call", "ok"]);
});

test.each([
  ["the root graph", createRootLoop],
  ["a subgraph", (roundCount) => wrapInSubgraph(createRootLoop(roundCount))],
])("storage is linear in the number of pauses in %s", async (_name, createGraph) => {
  async function measureStoredBytes(roundCount: number) {
    let storedBytes = 0;
    const store = interceptAppends(memoryStore(), (commits, connection) => {
      for (const { body, payload } of commits) storedBytes += body.length + (payload?.length ?? 0);
      return connection.append(commits);
    });
    const deployment = createDeployment(store);
    await deployment.deploy(agent({ name: "test", graph: createGraph(roundCount) }));
    let run = await deployment.send("go");
    while (run.status === "paused") run = await deployment.approve(run);
    expect(await getContents(deployment)).toHaveLength(1 + 2 * roundCount);
    return storedBytes;
  }
  expect((await measureStoredBytes(200)) / (await measureStoredBytes(50))).toBeLessThan(4.2);
});

async function deployToolLoop(refund, turns) {
  const server = await startModelServer(...turns);
  const flow = toolLoop({ model: providers["OpenAI-compatible"](server.url), tools: { refund } });
  const testAgent = agent({ name: "test", graph: flow });
  return { requests: server.requests, testAgent, deployment: await deployAgent(testAgent) };
}

const refundInput = z.object({ order: z.number() });
const createRefundCall = (order: number) => ({ name: "refund", input: { order } });

test("a model sees a paused run's call as waiting, and later its result in the same position", async () => {
  const refund = tool({ description: "Refunds.", input: refundInput, approval: true, run: () => "Refunded." });
  const turns = [{ calls: [createRefundCall(7)] }, { text: "Not yet." }, { text: "Done." }, { text: "Yes." }];
  const { deployment, requests } = await deployToolLoop(refund, turns);
  const run = await deployment.send("Refund order 7");
  await deployment.send("Any news?");
  await deployment.approve(run);
  await deployment.send("Now?");
  expect(requests.map(({ results }) => results)).toEqual([[], [WAITING], ["Refunded."], ["Refunded."]]);
  const expected = ["Refund order 7", "", "Refunded.", "Any news?", "Not yet.", "Done.", "Now?", "Yes."];
  expect(await getContents(deployment)).toEqual(expected);
});

test.each([false, true])("two calls of a tool each run their own step (restart: %s)", async (restarts) => {
  const payments: number[] = [];
  const refund = tool({
    description: "Refunds.",
    input: refundInput,
    approval: ({ order }) => order === 2,
    run: ({ order }, ctx) =>
      ctx.step("pay", () => {
        payments.push(order);
        return `Paid ${order}`;
      }),
  });
  const turns = [{ calls: [createRefundCall(1), createRefundCall(2)] }, { text: "Done." }];
  const { deployment, requests, testAgent } = await deployToolLoop(refund, turns);
  const run = await deployment.send("Refund both");
  if (restarts) await deployment.deploy(testAgent);
  expect((await deployment.approve(run)).text).toBe("Done.");
  expect(payments).toEqual([1, 2]);
  expect(requests[1]?.results).toEqual(["Paid 1", "Paid 2"]);
});
