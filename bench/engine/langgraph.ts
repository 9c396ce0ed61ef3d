import { Annotation, END, Send, START, StateGraph } from "@langchain/langgraph";
import { FAN_OUT_ITEMS, type GraphFactories, LOOP_ITERATIONS } from "./topologies.ts";

const CounterState = Annotation.Root({ count: Annotation<number> });
const CollectorState = Annotation.Root({
  ...CounterState.spec,
  items: Annotation<number[]>({ reducer: (items, newItems) => items.concat(newItems), default: () => [] }),
});

const increment = async (state: { count: number }) => ({ count: state.count + 1 });
const createAppendNode = (item: number) => async () => ({ items: [item] });
const countItems = async (state: { items: number[] }) => ({ count: state.items.length });

export const graphFactories: GraphFactories = {
  seq() {
    const workflow = new StateGraph(CounterState)
      .addNode({ a: increment, b: increment, c: increment })
      .addEdge(START, "a")
      .addEdge("a", "b")
      .addEdge("b", "c")
      .addEdge("c", END)
      .compile();
    return () => workflow.invoke({ count: 0 });
  },
  par() {
    const builder = new StateGraph(CollectorState)
      .addNode({
        a: createAppendNode(1),
        b: createAppendNode(2),
        c: createAppendNode(3),
        d: createAppendNode(4),
        e: createAppendNode(5),
        countItems,
      })
      .addEdge("countItems", END);
    for (const name of ["a", "b", "c", "d", "e"] as const) builder.addEdge(START, name).addEdge(name, "countItems");
    const workflow = builder.compile();
    return () => workflow.invoke({ count: 0 });
  },
  loop() {
    const workflow = new StateGraph(CounterState)
      .addNode("increment", increment)
      .addEdge(START, "increment")
      .addConditionalEdges("increment", (state) => (state.count < LOOP_ITERATIONS ? "increment" : END))
      .compile();
    return () => workflow.invoke({ count: 0 }, { recursionLimit: LOOP_ITERATIONS + 1 });
  },
  fan() {
    const workflow = new StateGraph(CollectorState)
      .addNode("work", async ({ item }: { item: number }) => ({ items: [item] }))
      .addNode("countItems", countItems)
      .addConditionalEdges(START, () => FAN_OUT_ITEMS.map((item) => new Send("work", { item })))
      .addEdge("work", "countItems")
      .addEdge("countItems", END)
      .compile();
    return () => workflow.invoke({ count: 0 });
  },
};
