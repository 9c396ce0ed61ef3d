import { expect, test } from "vitest";
import { agent, END, graph, messages, reducer, START, subgraph, value } from "../../src/index.ts";
import { createGate, waitForever } from "../support/runtime.ts";
import { createSequence, deployAgent, requestApproval } from "./helpers.ts";

const getAmount = (ctx) => Number(ctx.input.text);
const pause = async (_state, ctx) => void (await requestApproval(ctx));
const spend = (state, ctx) => ({ balance: state.balance - getAmount(ctx) });
const balance = value(100);

const spendingGraphs = {
  "after the pause": (after) => createSequence({ balance }, { pause, spend, after }),
  "in an earlier node": (after) =>
    createSequence(
      { balance, next: value(0) },
      {
        quote: (state, ctx) => ({ next: state.balance - getAmount(ctx) }),
        pause,
        store: (state) => ({ balance: state.next }),
        after,
      },
    ),
  "inside a recorded step": (after) =>
    createSequence(
      { balance },
      {
        async spend(state, ctx) {
          const update = await ctx.step("compute", () => spend(state, ctx));
          await requestApproval(ctx);
          return update;
        },
        after,
      },
    ),
  "in a router": (after) =>
    graph({ balance })
      .nodes({ pause, store: (_state, _ctx, next: number) => ({ balance: next }), after })
      .edges({
        [START]: "pause",
        pause: (state, send) => send("store", state.balance - 30),
        store: "after",
        after: END,
      }),
  "in a subgraph": (after) =>
    createSequence({ balance }, { child: subgraph(createSequence({ balance }, { pause, spend, after })) }),
  "in a subgraph that wrote it before the pause": (after) =>
    createSequence({ balance }, { child: subgraph(createSequence({ balance }, { spend, pause, after })) }),
};

test.each(Object.entries(spendingGraphs).flatMap((entry) => [false, true].map((restarts) => [...entry, restarts])))(
  "a write to a stale channel that was read %s fails before later nodes run (case %#)",
  async (_name, createGraph, restarts) => {
    let laterNodeCount = 0;
    const testAgent = agent({ name: "test", graph: createGraph(() => void laterNodeCount++) });
    const deployment = await deployAgent(testAgent);
    const firstRun = await deployment.send("30");
    const secondRun = await deployment.send("50");
    if (restarts) await deployment.deploy(testAgent);
    expect((await deployment.approve(firstRun)).status).toBe("completed");
    expect((await deployment.approve(secondRun)).failure).toMatchObject({
      code: "invalid_state",
      message: expect.stringMatching(/"balance".*reducer/),
    });
    expect(laterNodeCount).toBe(1);
    expect((await deployment.thread.state()).balance).toBe(70);
  },
);

test("runs that use a channel as their own scratch, only read it, or use a reducer all complete", async () => {
  const channels = { amount: value(0), last: value(0), total: reducer(100, (sum, amount) => sum - amount) };
  const flow = createSequence(channels, {
    quote: (_state, ctx) => ({ amount: getAmount(ctx) }),
    pause,
    double: (state) => ({ amount: state.amount * 2, last: state.amount }),
    charge(state, ctx) {
      ctx.say(`${state.amount} of ${state.total}`);
      return { total: state.amount };
    },
  });
  const deployment = await deployAgent(agent({ name: "test", graph: flow }));
  const firstRun = await deployment.send("3");
  const secondRun = await deployment.send("5");
  expect((await deployment.approve(firstRun)).text).toBe("6 of 100");
  expect((await deployment.approve(secondRun)).text).toBe("10 of 100");
  expect(await deployment.thread.state()).toEqual({ amount: 10, last: 5, total: 84 });
});

test("{ replace } fails only if another run changed the messages meanwhile", async () => {
  const trim = (state) => ({ messages: { replace: state.messages.slice(-1) } });
  const deployment = await deployAgent(
    agent({ name: "test", graph: createSequence({ messages: messages() }, { pause, trim }) }),
  );
  const firstRun = await deployment.send("first");
  const secondRun = await deployment.send("second");
  expect((await deployment.approve(firstRun)).failure?.message).toMatch(/"messages".*replace/);
  expect((await deployment.thread.state()).messages).toHaveLength(2);
  expect((await deployment.approve(secondRun)).status).toBe("completed");
  expect((await deployment.thread.state()).messages).toMatchObject([{ content: "second" }]);
});

test("a write committed before a crash does not overwrite a run that executes before the recovery", async () => {
  const hasCommitted = createGate();
  const createAgent = (hangs) =>
    agent({
      name: "test",
      graph: createSequence(
        { balance },
        {
          ask: (state, ctx) => (getAmount(ctx) === 30 ? pause(state, ctx) : undefined),
          spend,
          finish() {
            hasCommitted.release();
            return hangs ? waitForever() : undefined;
          },
        },
      ),
    });
  const deployment = await deployAgent(createAgent(true));
  const pausedRun = await deployment.getRun((await deployment.send("30")).id);
  const { id } = await deployment.thread.send("50");
  await hasCommitted;
  await pausedRun.answer(pausedRun.view().questions[0].id, true);
  await deployment.crash();
  await deployment.deploy(createAgent(false));
  expect((await (await deployment.getRun(id)).settled()).failure?.code).toBe("invalid_state");
  expect(await deployment.thread.state()).toEqual({ balance: 70 });
});

test("a read of a channel still counts after a migration has renamed it", async () => {
  const createGraph = (name) =>
    createSequence(
      { [name]: balance },
      {
        async spend(state, ctx) {
          const next = await ctx.step("compute", () => state[name] - getAmount(ctx));
          await requestApproval(ctx);
          return { [name]: next };
        },
      },
    );
  const deployment = await deployAgent(agent({ name: "test", graph: createGraph("balance") }));
  const firstRun = await deployment.send("30");
  const secondRun = await deployment.send("50");
  const migrate = (state) => ({ funds: state.balance });
  await deployment.deploy(agent({ name: "test", version: "2", graph: createGraph("funds"), migrate }));
  expect((await deployment.approve(firstRun)).status).toBe("completed");
  expect((await deployment.approve(secondRun)).failure?.code).toBe("invalid_state");
  expect(await deployment.thread.state()).toEqual({ funds: 70 });
});
