// `join` infers the state type whether or not the compiler resolves the other nodes first.
import { graph, join, reducer, value } from "graphport";

graph({ n: value(0) }).nodes({ end: join((state) => ({ n: state.n })) });
graph({ n: value(0) }).nodes({ a: (state) => ({ n: state.n }), end: join((state) => ({ n: state.n })) });
graph({ n: value(0) }).nodes({
  a: () => ({ n: 1 }),
  end: join(async (state, ctx) => ({ n: state.n + ctx.cwd.length })),
});
graph({ n: value(0) }).nodes({
  a: (_state, _ctx, _payload: string) => ({ n: 1 }),
  end: join((state) => ({ n: state.n })),
});
graph({ n: reducer(0, (sum, amount) => sum + amount) }).nodes({
  a: () => ({ n: 1 }),
  end: join((state) => ({ n: state.n })),
});
graph({ n: value(0) }).nodes({
  a: () => ({ n: 1 }),
  end: join((state) => {
    state.n.toFixed();
    return { n: 1 };
  }),
});
graph({ n: value(0) }).nodes({
  a: (state) => ({ n: state.n }),
  end: join(async (state) => {
    state.n.toFixed();
  }),
});
