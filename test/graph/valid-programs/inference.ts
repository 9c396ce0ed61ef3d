import {
  agent,
  type Context,
  dataOutput,
  END,
  type Graph,
  graph,
  type Json,
  join,
  list,
  type Message,
  messages,
  reducer,
  route,
  START,
  type StateOf,
  subgraph,
  type UpdateOf,
  value,
} from "graphport";

type IsEqual<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** Compiles only if the value's type is exactly `Expected`, so `any` does not pass. */
declare function assertType<Expected>(): <Actual>(
  value: Actual,
  ...exact: IsEqual<Actual, Expected> extends true ? [] : [never]
) => void;
declare function generateMessage(history: readonly Message[], data: Json): Promise<Message>;

type UserId = string & { readonly brand: "user" };

const channels = {
  count: value(0),
  done: value(false),
  mode: value<"fast" | "slow">("fast"),
  user: value<UserId | null>(null),
  data: value<Json>(null),
  anything: value<unknown>(null),
  pair: value<[string, { n: number }]>(["", { n: 0 }]),
  found: list<{ title: string; tags: string[]; level: "low" | "high" }>(),
  lengths: reducer<Record<string, number>, string>({}, (lengths, word) => ({ ...lengths, [word]: word.length })),
  longest: reducer(0, (maximum, word: string) => Math.max(maximum, word.length)),
  messages: messages(),
};

const child = graph({ count: value(0), own: value(""), messages: messages() })
  .nodes({ work: (state) => ({ count: state.own.length }) })
  .edges({ [START]: "work", work: END });

async function standaloneNode(state: StateOf<typeof channels>, ctx: Context): Promise<UpdateOf<typeof channels>> {
  return { count: state.count + ctx.input.text.length };
}

const flow = graph(channels)
  .nodes(
    {
      standaloneNode,
      idle: () => {},
      copy: (state) => ({ ...state, lengths: "word", longest: "word" }),
      conditional: async (state) => {
        if (state.done) return;
        if (state.mode === "fast") return { mode: "slow" };
        return { found: [{ title: "t", tags: ["a"], level: "low" }], done: true };
      },
      chat: async (state) => ({ messages: [await generateMessage(state.messages, state.data)] }),
      trim: (state) => ({ messages: { replace: state.messages.slice(-2) } }),
      work: (_state, _ctx, job: { id: number; kind: "a" | "b" }) => ({ count: job.id }),
      optional: (_state, _ctx, n?: number) => ({ count: n }),
      nested: subgraph(child),
      nestedJoin: join(subgraph(child)),
      syncJoin: join((state, ctx) => {
        assertType<number>()(state.count);
        assertType<UserId | null>()(state.user);
        assertType<string>()(ctx.input.text);
        return { mode: "slow", messages: [{ role: "assistant", content: "Hi" }] };
      }),
      asyncJoin: join(async (state) => ({ mode: "fast", found: state.found.filter(({ tags }) => tags.length > 0) })),
      voidJoin: join(async (_state, ctx) => ctx.say("done")),
      standaloneJoin: join(standaloneNode),
    },
    { work: { retry: { attempts: 2, when: (error) => error instanceof Error }, timeoutMs: 5, concurrency: 2 } },
  )
  .edges({
    [START]: ["standaloneNode", "idle", "optional"],
    standaloneNode: (state) => (state.done ? END : "copy"),
    idle: route(["work", "syncJoin", END], (state, send) => {
      assertType<boolean>()(state.done);
      if (state.done) return END;
      return state.count > 0 ? state.found.map((_, id) => send("work", { id, kind: "a" })) : "syncJoin";
    }),
    copy: (_state, send) => ["conditional", send("optional"), send("optional", 1), send("nested", { own: "x" })],
    conditional: route(["chat", "trim"], () => ["chat", "trim"]),
    chat: route(["trim"], () => "trim"),
    trim: () => [],
    work: (state) => {
      switch (state.mode) {
        case "fast":
          return "nested";
        default:
          return ["asyncJoin", "voidJoin"];
      }
    },
    optional: route(["nested", "syncJoin"], (_state, send) => [send("nested", { count: 1 }), "syncJoin"]),
    nested: "nestedJoin",
    nestedJoin: "standaloneJoin",
    syncJoin: () => END,
    asyncJoin: END,
    voidJoin: END,
    standaloneJoin: END,
  });

const result = await flow.invoke({ mode: "slow", longest: "word" }, { message: "hi", maxSteps: 5 });
assertType<"fast" | "slow">()(result.mode);
assertType<number>()(result.longest);
await flow.invoke({ messages: result.messages, found: result.found, pair: result.pair, data: result.data });

export const named: Graph<typeof channels> = flow;
export const inferred = flow;
export const mapped = agent({
  name: "mapped",
  graph: flow,
  input: (message) => ({ mode: "slow", messages: [{ role: "user", content: message.text }] }),
  output: (state) => (state.done ? state.mode : [{ type: "data", data: state.data }]),
});
export const fixed = agent({ name: "fixed", graph: flow, input: () => ({ count: 1 }) });
export const maybe = agent({ name: "maybe", graph: flow, input: ({ text }) => (text ? { mode: "slow" } : undefined) });
export const unshared = graph({ other: value(0) })
  .nodes({ nested: subgraph(child), computed: () => Object.fromEntries([["other", 1]]) })
  .edges({ [START]: "nested", nested: "computed", computed: END });
export const data = agent({ name: "data", graph: flow, output: dataOutput("found", { version: 2 }) });
export const artifact = agent({
  name: "a",
  graph: flow,
  output: ({ found }) => ({ parts: [{ type: "data", data: found }] }),
});
export const plain = agent({ name: "plain", run: (input) => input.text });
