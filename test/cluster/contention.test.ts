import { expect, test, vi } from "vitest";
import { GraphportError } from "../../src/index.ts";
import { postgresStore } from "../../src/store/postgres/index.ts";
import type { Store, StoreConnection } from "../../src/store/store.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { createGate, openRuntime } from "../support/runtime.ts";

const TIMEOUT_MS = 20_000;

/** Wraps a real store, and replaces some methods of its connections. */
function overrideMethods(store: Store, createOverrides: (real: StoreConnection) => Partial<StoreConnection>): Store {
  return {
    async connect(options) {
      const real = await store.connect(options);
      return { ...real, ...createOverrides(real) };
    },
  };
}

test("another runtime can send to, cancel and delete a thread whose run commits continuously", async () => {
  const store = postgresStore(createEmptyDatabase().url);
  const owner = await openRuntime(
    async (_input, ctx) => {
      for (let step = 0; ; step++) await ctx.step(`step-${step}`, () => step);
    },
    { store },
  );
  // With this extra latency, every append conflicts with one of the owner's.
  const slowStore = overrideMethods(store, (real) => ({
    append: (commits) => new Promise((resolve) => setTimeout(resolve, 10)).then(() => real.append(commits)),
  }));
  const other = await openRuntime(() => "", { store: slowStore });
  const first = await owner.thread().send("");
  const second = await owner.thread().send("");
  expect(await other.thread({ id: second.threadId }).delete()).toBe(true);
  const next = await other.thread({ id: first.threadId }).send("");
  expect(await (await other.run(first.id)).cancel()).toBe(true);
  expect([(await first.settled()).status, (await next.settled()).status]).toEqual(["cancelled", "completed"]);
  await vi.waitFor(() => expect(owner.load.working).toBe(0), TIMEOUT_MS);
});

/** Starts a run in its own runtime. It stays `working` until the test calls `finishRun`. */
async function startWorkingRun(store: Store) {
  const gate = createGate();
  const run = await (await openRuntime(() => gate, { store })).thread().send("");
  await vi.waitFor(() => expect(run.status).toBe("working"), TIMEOUT_MS);
  return {
    run,
    finishRun() {
      gate.release();
      return run.settled();
    },
  };
}

test("a reader receives a run's end that is committed during its initial read of the thread", async () => {
  const store = postgresStore(createEmptyDatabase().url);
  const { run, finishRun } = await startWorkingRun(store);
  const notified = createGate();
  const notifyingStore: Store = {
    connect: (options) =>
      store.connect({ ...options, onChange: (...change) => notified.release(options.onChange(...change)) }),
  };
  const staleReadStore = overrideMethods(notifyingStore, (real) => ({
    async readCommits(...range) {
      const page = await real.readCommits(...range);
      await Promise.all([finishRun(), notified]);
      return page;
    },
  }));
  const readerRun = await (await openRuntime(() => "", { store: staleReadStore })).run(run.id);
  await vi.waitFor(() => expect(readerRun.status).toBe("completed"), TIMEOUT_MS);
});

test("a reader receives a run's end although the read after the notification fails", async () => {
  const store = postgresStore(createEmptyDatabase().url);
  const { run, finishRun } = await startWorkingRun(store);
  let remainingFailures = 0;
  const flakyStore = overrideMethods(store, (real) => ({
    async readCommits(...range) {
      if (remainingFailures === 0) return real.readCommits(...range);
      remainingFailures--;
      throw new GraphportError("unavailable", "The store is unreachable.");
    },
  }));
  const readerRun = await (await openRuntime(() => "", { store: flakyStore })).run(run.id);
  remainingFailures = 2;
  await finishRun();
  await vi.waitFor(() => expect(readerRun.status).toBe("completed"), TIMEOUT_MS);
});

test("a runtime cannot start a turn in a thread that another runtime attached while it was considered dead", async () => {
  const store = postgresStore(createEmptyDatabase().url);
  const effect = vi.fn(() => "done");
  const thread = (await openRuntime((_input, ctx) => ctx.step("effect", effect), { store })).thread();
  await thread.attach();
  const other = await openRuntime(() => "mine", {
    store: overrideMethods(store, () => ({ isOwnerAlive: async () => false })),
  });
  const reattachedThread = other.thread({ id: thread.id });
  await reattachedThread.attach();
  await expect(thread.send("", { interactive: true })).rejects.toMatchObject({ code: "busy" });
  await thread.detach();
  await expect(thread.attach()).rejects.toMatchObject({ code: "busy" });
  expect((await (await reattachedThread.send("", { interactive: true })).settled()).text).toBe("mine");
  expect((await other.runs()).total).toBe(1);
  expect(effect).not.toHaveBeenCalled();
});
