import { expect, test, vi } from "vitest";
import {
  connectStore,
  createCommit,
  createIncompressibleText,
  createRunChange,
  key,
  query,
  type StoreFactory,
} from "./helpers.ts";

export function defineLogTests(createStore: StoreFactory) {
  test("readCommits returns appended commits by range", async () => {
    const connection = await connectStore(await createStore());
    expect(await connection.readCommits(key, 0, 10)).toBeUndefined();
    for (const seq of [0, 1, 2]) expect(await connection.append([createCommit(seq)])).toEqual([true]);
    expect(await connection.readCommits(key, 1, 1)).toEqual({ epoch: 7, commits: [{ seq: 1, body: '"body 1"' }] });
    expect(await connection.readCommits(key, 3, 10)).toEqual({ epoch: 7, commits: [] });
  });

  test("append skips a commit that is not at the end of its log, and applies the rest of the batch", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0)]);
    await connection.append([createCommit(1)]);
    const staleCommits = [
      createCommit(0),
      createCommit(0, { epoch: 8 }),
      createCommit(1),
      createCommit(2, { epoch: 8 }),
      createCommit(1, { threadId: "no" }),
    ];
    for (const [index, staleCommit] of staleCommits.entries()) {
      const other = createCommit(0, { threadId: `other ${index}` });
      expect(await connection.append([{ ...staleCommit, runs: [createRunChange("r")] }, other])).toEqual([false, true]);
    }
    expect((await connection.readCommits(key, 0, 10))?.commits).toHaveLength(2);
    expect(await connection.readRun("ann", "r")).toBeUndefined();
  });

  test("exactly one of two concurrent appends at the same position succeeds", async () => {
    const store = await createStore();
    const first = await connectStore(store);
    const second = await connectStore(store);
    for (let seq = 0; seq < 5; seq++) {
      const results = await Promise.all([first.append([createCommit(seq)]), second.append([createCommit(seq)])]);
      expect(results.flat().sort()).toEqual([false, true]);
    }
  });

  test("data is isolated by agent and by principal", async () => {
    const store = await createStore();
    const sameAgent = await connectStore(store);
    const otherAgent = await connectStore(store, "other");
    await sameAgent.append([createCommit(0, { runs: [createRunChange("r")], keys: [{ key: "k", runId: "r" }] })]);
    for (const [connection, principal] of [
      [otherAgent, "ann"],
      [sameAgent, "bob"],
    ] as const) {
      expect(await connection.readCommits({ ...key, principal }, 0, 10)).toBeUndefined();
      expect(await connection.readRun(principal, "r")).toBeUndefined();
      expect(await connection.findRunIdByKey(principal, "k")).toBeUndefined();
      expect(await connection.listThreads({ ...query, principal })).toEqual([]);
      expect(await connection.countRuns({ ...query, principal })).toBe(0);
      expect(await connection.append([createCommit(0, { principal })])).toEqual([true]);
    }
  });

  test("an idempotency key can be used only once, even within one batch", async () => {
    const connection = await connectStore(await createStore());
    const createKeyedCommit = (id: string) =>
      createCommit(0, { threadId: id, runs: [createRunChange(id)], keys: [{ key: "k", runId: id }] });
    expect(await connection.append([createKeyedCommit("a"), createKeyedCommit("b")])).toEqual([true, false]);
    expect(await connection.append([createKeyedCommit("c")])).toEqual([false]);
    expect(await connection.findRunIdByKey("ann", "k")).toBe("a");
    expect((await connection.listThreads(query)).map(({ id }) => id)).toEqual(["a"]);
  });

  test("readRun returns a run's commits only after it has ended", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0)]);
    await connection.append([
      createCommit(1, { runs: [createRunChange("r", { status: "working", owner: connection.owner })] }),
    ]);
    expect(await connection.readRun("ann", "r")).toMatchObject({ threadId: "t", status: "working", commits: [] });
    await connection.append([createCommit(2)]);
    await connection.append([createCommit(3, { runs: [createRunChange("r", { at: 2000 })] })]);
    await connection.append([createCommit(4)]);
    const storedRun = await connection.readRun("ann", "r");
    expect(storedRun).toMatchObject({ id: "r", origin: "api", status: "completed", at: 2000 });
    expect(storedRun?.commits.map(({ seq }) => seq)).toEqual([1, 2, 3]);
  });

  test("readRun returns only the commits in seqs, if the run has seqs", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0, { runs: [createRunChange("r", { status: "paused" })] })]);
    for (const seq of [1, 2, 3, 4]) await connection.append([createCommit(seq)]);
    await connection.append([createCommit(5, { runs: [createRunChange("r", { seqs: [0, 2, 5] })] })]);
    const commits = [0, 2, 5].map((seq) => ({ seq, body: `"body ${seq}"` }));
    expect(await connection.readRun("ann", "r")).toMatchObject({ seqs: [0, 2, 5], commits });
  });

  test("writeSnapshot replaces the previous snapshot, and ignores one from another epoch", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0)]);
    await connection.writeSnapshot(key, { epoch: 6, seq: 1, body: '"old"' });
    expect(await connection.readSnapshot(key)).toBeUndefined();
    await connection.writeSnapshot(key, { epoch: 7, seq: 1, body: '"one"' });
    await connection.append([createCommit(1)]);
    await connection.writeSnapshot(key, { epoch: 7, seq: 2, body: '"two"' });
    expect(await connection.readSnapshot(key)).toEqual({ epoch: 7, seq: 2, body: '"two"' });
  });

  test("listOrphanedThreads returns threads with a dead owner or an unowned submitted run", async () => {
    const store = await createStore();
    const exiting = await connectStore(store);
    const survivor = await connectStore(store);
    const createThread = (id, status, owner) =>
      createCommit(0, { threadId: id, runs: [createRunChange(id, { status, owner })] });
    await exiting.append([
      createThread("dead-owner", "working", exiting.owner),
      createThread("live-owner", "working", survivor.owner),
      createThread("paused", "paused", null),
      createThread("released", "submitted", null),
    ]);
    const listOrphanIds = async () => (await survivor.listOrphanedThreads()).map(({ threadId }) => threadId).sort();
    expect([await survivor.isOwnerAlive(exiting.owner), await listOrphanIds()]).toEqual([true, ["released"]]);
    await exiting.close();
    await vi.waitFor(async () => expect(await survivor.isOwnerAlive(exiting.owner)).toBe(false));
    expect(await listOrphanIds()).toEqual(["dead-owner", "released"]);
    expect(await (await connectStore(store, "other")).listOrphanedThreads()).toEqual([]);
  });

  test("onChange is called for another connection's commits", async () => {
    const store = await createStore();
    const onChange = vi.fn();
    const reader = await connectStore(store, "agent", onChange);
    await (await connectStore(store)).append([createCommit(0, { runs: [createRunChange("r", { status: "paused" })] })]);
    await vi.waitFor(() => expect(onChange).toHaveBeenCalled(), 5000);
    expect(reader.isShared).toBe(true);
  });

  test("append refuses a commit past the end of the log", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0)]);
    expect(await connection.append([createCommit(2)])).toEqual([false]);
    expect(await connection.append([createCommit(1)])).toEqual([true]);
    expect((await connection.readCommits(key, 0, 10))?.commits.map(({ seq }) => seq)).toEqual([0, 1]);
  });

  test("a payload is written only with an accepted commit, and only readPayload returns it", async () => {
    const store = await createStore();
    const connection = await connectStore(store);
    const payload = JSON.stringify("é😀\0".repeat(100_000));
    await connection.append([createCommit(0, { payload, runs: [createRunChange("r")] })]);
    await connection.append([createCommit(1)]);
    expect(await connection.append([createCommit(1, { payload: '"refused"' })])).toEqual([false]);
    expect(await connection.readPayload(key, 0)).toBe(payload);
    expect(await connection.readPayload(key, 1)).toBeUndefined();
    expect(await connection.readPayload({ ...key, principal: "bob" }, 0)).toBeUndefined();
    expect(await (await connectStore(store, "other")).readPayload(key, 0)).toBeUndefined();
    const commits = [{ seq: 0, body: '"body 0"' }];
    expect((await connection.readCommits(key, 0, 1))?.commits).toEqual(commits);
    expect(await connection.readRun("ann", "r")).toMatchObject({ principal: "ann", commits });
    await connection.deleteThread(key, { epoch: 7, seq: 2 });
    await connection.append([createCommit(0)]);
    expect(await connection.readPayload(key, 0)).toBeUndefined();
  });

  test("idempotency keys of maximum length are distinct by origin", async () => {
    const connection = await connectStore(await createStore());
    const longKey = createIncompressibleText(256);
    const keys = ["a2a", "acp"].map((origin) => ({ key: `${origin}\n${longKey}`, runId: origin }));
    expect(await connection.append([createCommit(0, { keys })])).toEqual([true]);
    for (const { key, runId } of keys) expect(await connection.findRunIdByKey("ann", key)).toBe(runId);
  });

  test("assertWritable resolves for a healthy store, and creates no thread", async () => {
    const connection = await connectStore(await createStore());
    await expect(Promise.all([connection.assertWritable(), connection.assertWritable()])).resolves.toHaveLength(2);
    expect(await connection.listThreads({ limit: 10 })).toEqual([]);
  });
}
