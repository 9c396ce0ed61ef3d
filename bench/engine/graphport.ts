import { END, graph, list, START, value } from "graphport";
import { FAN_OUT_ITEMS, type GraphFactories, LOOP_ITERATIONS } from "./topologies.ts";

const channels = { count: value(0), items: list<number>() };
const increment = async (state: { count: number }) => ({ count: state.count + 1 });
const createAppendNode = (item: number) => async () => ({ items: [item] });
const countItems = async (state: { items: readonly number[] }) => ({ count: state.items.length });

export const graphFactories: GraphFactories = {
  seq() {
    const workflow = graph({ count: channels.count })
      .nodes({ a: increment, b: increment, c: increment })
      .edges({ [START]: "a", a: "b", b: "c", c: END });
    return () => workflow.invoke({ count: 0 });
  },
  par() {
    const workflow = graph(channels)
      .nodes({
        a: createAppendNode(1),
        b: createAppendNode(2),
        c: createAppendNode(3),
        d: createAppendNode(4),
        e: createAppendNode(5),
        countItems,
      })
      .edges({
        [START]: ["a", "b", "c", "d", "e"],
        a: "countItems",
        b: "countItems",
        c: "countItems",
        d: "countItems",
        e: "countItems",
        countItems: END,
      });
    return () => workflow.invoke({ count: 0 });
  },
  loop() {
    const workflow = graph({ count: channels.count })
      .nodes({ increment })
      .edges({ [START]: "increment", increment: (state) => (state.count < LOOP_ITERATIONS ? "increment" : END) });
    return () => workflow.invoke({ count: 0 });
  },
  fan() {
    const workflow = graph(channels)
      .nodes({ work: async (_state, _ctx, item: number) => ({ items: [item] }), countItems })
      .edges({
        [START]: (_state, send) => FAN_OUT_ITEMS.map((item) => send("work", item)),
        work: "countItems",
        countItems: END,
      });
    return () => workflow.invoke({ count: 0 });
  },
};
