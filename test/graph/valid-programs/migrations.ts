import { agent, END, graph, list, messages, START, value } from "graphport";

const flow = graph({ total: value(0), notes: list<string>(), messages: messages() })
  .nodes({ only: () => {} })
  .edges({ [START]: "only", only: END });
const options = { name: "shop", version: "2" };

interface OldState {
  amount: number;
  notes: string[];
}

agent({ ...options, graph: flow, migrate: ({ amount, ...rest }) => ({ ...rest, total: amount }) });
agent({
  ...options,
  graph: flow,
  migrate: (state, fromVersion) => (fromVersion === "1" ? { total: Number(state.amount) } : state),
});
agent({ ...options, graph: flow, migrate: ({ amount }: { amount: number }) => ({ total: amount * 100 }) });
agent({ ...options, graph: flow, migrate: ({ amount, ...rest }: OldState) => ({ ...rest, total: amount * 100 }) });
agent({
  ...options,
  graph: flow,
  migrate: ({ amount, ...rest }) => ({ ...rest, total: amount }),
  output: (state) => state.total.toFixed(),
});
