export type Topology = "seq" | "par" | "loop" | "fan";

type InvokeGraph = () => Promise<{ readonly count: number }>;

/** For each topology, a function that builds the graph once and returns a function that invokes it. */
export type GraphFactories = Record<Topology, () => InvokeGraph>;

export const LOOP_ITERATIONS = 1000;
export const FAN_OUT_ITEMS = Array.from({ length: 1000 }, (_, index) => index);

/** The value of `count` in each graph's final state. */
export const EXPECTED_COUNTS: Record<Topology, number> = {
  seq: 3,
  par: 5,
  loop: LOOP_ITERATIONS,
  fan: FAN_OUT_ITEMS.length,
};
