// The contents of fixture-paused-runs.db, which `writePausedRuns` wrote with the last release of format 2. It takes
// the library as an argument so that it can run with another release. The stored names and texts must never change.

/** Each scenario pauses its run. `runEffect` returns its argument. */
const SCENARIOS = {
  questionInStep: (ctx, runEffect) =>
    ctx.step("outer", async () => {
      ctx.say("before ");
      await ctx.step("inner > file", () => runEffect("inner"));
      const isApproved = await ctx.approve("go", { title: "Go?", input: { amount: 5 } });
      ctx.tool("go", { output: ctx.answerTo("go").parts[0].data });
      ctx.say(String(isApproved));
    }),
  async nestedSteps(ctx, runEffect) {
    const readOuter = async () => `${await ctx.step("inner", () => runEffect("inner"))} ${runEffect("outer")} `;
    ctx.say(await ctx.step("outer", readOuter));
    ctx.say(String(await ctx.approve("go", { title: "Go?" })));
  },
  async caughtFailure(ctx, runEffect) {
    await ctx.step("ship", () => Promise.reject(new Error(runEffect("ship")))).catch(() => ctx.say("caught "));
    ctx.say(String(await ctx.approve("go", { title: "Ship with fallback?" })));
  },
  async parallelQuestions(ctx, runEffect) {
    const results = await Promise.all([
      ctx.ask("city", { prompt: "City?", payload: { limit: 1 }, jsonSchema: { type: "boolean" } }),
      ctx.step("quote", () => runEffect("quote")),
      ctx.approve("go", { title: "Go?", remember: "go" }),
    ]);
    ctx.say(String(results));
  },
  async retry(ctx, runEffect) {
    ctx.say(await ctx.step("quote", () => runEffect("quote ")));
    ctx.say("trying ");
    await ctx.step("flaky", () => runEffect("flaky"));
    ctx.say(String(await ctx.approve("go", { title: "Go?" })));
  },
  async allowedApproval(ctx, runEffect) {
    await ctx.approve("first", { title: "First?", remember: "always" });
    ctx.say(await ctx.step("quote", () => runEffect("quote ")));
    ctx.say(String(await ctx.approve("go", { title: "Go?" })));
  },
};

/** Format 2 stored these arguments unchecked. */
function emitInvalidOutput(ctx) {
  ctx.usage(null);
  ctx.usage({ inputTokens: 1, outputTokens: 2, cost: null });
  ctx.plan([null]);
  ctx.say("done");
}

export function createScenarioAgent({ agent, graph, START, END }, runEffect: (name: string) => string) {
  async function node(_state, ctx) {
    const { text } = ctx.input;
    await (SCENARIOS[text] ?? emitInvalidOutput)(ctx, runEffect);
  }
  const scenarioGraph = graph({})
    .nodes({ node }, { node: { retry: { attempts: 2, delayMs: 1 } } })
    .edges({ [START]: "node", node: END });
  return agent({ name: "scenarios", graph: scenarioGraph });
}

/** Writes one thread for each scenario, with the scenario's name as its id. */
export async function writePausedRuns(library, path: string) {
  let hasFlakyStepFailed = false;
  function runEffect(name: string) {
    if (name !== "flaky" || hasFlakyStepFailed) return name;
    hasFlakyStepFailed = true;
    throw new Error("transient error");
  }
  const store = library.sqliteStore(path);
  const runtime = await library.Runtime.open(createScenarioAgent(library, runEffect), { store });
  for (const id of [...Object.keys(SCENARIOS), "invalidOutput"]) {
    await (await runtime.thread({ id }).send(id, { settings: { allowed: ["always"] } })).settled();
  }
  await runtime.close();
}
