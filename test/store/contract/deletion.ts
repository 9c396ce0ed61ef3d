import { expect, test, vi } from "vitest";
import { connectStore, createCommit, createRunChange, info, key, query, type StoreFactory } from "./helpers.ts";

export function defineDeletionTests(createStore: StoreFactory) {
  test("deleteThread removes all of a thread's data, unless the log position is stale", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0, { runs: [createRunChange("r")], keys: [{ key: "k", runId: "r" }] })]);
    await connection.append([createCommit(1)]);
    await connection.writeSnapshot(key, { epoch: 7, seq: 1, body: "1" });
    expect([
      await connection.deleteThread(key, { epoch: 7, seq: 1 }),
      await connection.deleteThread(key, { epoch: 8, seq: 2 }),
    ]).toEqual([false, false]);
    expect(await connection.deleteThread(key, { epoch: 7, seq: 2 })).toBe(true);
    expect(await connection.append([createCommit(2)])).toEqual([false]);
    expect(await connection.append([createCommit(0, { epoch: 9 })])).toEqual([true]);
    const remainingData = [
      await connection.readRun("ann", "r"),
      await connection.findRunIdByKey("ann", "k"),
      await connection.readSnapshot(key),
    ];
    expect(remainingData).toEqual([undefined, undefined, undefined]);
    expect((await connection.readCommits(key, 0, 10))?.commits).toHaveLength(1);
  });

  test("prune deletes old threads, except paused and attached ones and those of other agents", async () => {
    const store = await createStore();
    const connection = await connectStore(store);
    const other = await connectStore(store, "other");
    const closed = await connectStore(store);
    await closed.close();
    await other.append([createCommit(0)]);
    await connection.append([
      createCommit(0, { threadId: "old", runs: [createRunChange("a")] }),
      createCommit(0, { threadId: "attached-to-dead-owner", info: { ...info, attachedOwnerId: closed.owner } }),
      createCommit(0, { threadId: "new", info: { ...info, at: 5000 } }),
      createCommit(0, { threadId: "paused", runs: [createRunChange("b", { status: "paused" })] }),
      createCommit(0, { threadId: "attached", info: { ...info, attachedOwnerId: connection.owner } }),
    ]);
    await vi.waitFor(async () => expect(await connection.isOwnerAlive(closed.owner)).toBe(false));
    expect(await connection.prune(2000)).toBe(2);
    expect((await connection.listThreads(query)).map(({ id }) => id).sort()).toEqual(["attached", "new", "paused"]);
    expect(await other.listThreads(query)).toHaveLength(1);
  });

  test("erasePrincipal deletes the principal's threads in any state, and nothing else", async () => {
    const store = await createStore();
    const connection = await connectStore(store);
    const other = await connectStore(store, "other");
    const runs = [createRunChange("r", { status: "working", owner: connection.owner })];
    await other.append([createCommit(0)]);
    await connection.append([
      createCommit(0, { runs, keys: [{ key: "k", runId: "r" }], payload: "1" }),
      createCommit(0, { threadId: "attached", info: { ...info, attachedOwnerId: connection.owner } }),
      createCommit(0, { principal: "bob", runs: [createRunChange("b")] }),
      ...Array.from({ length: 600 }, (_, index) => createCommit(0, { threadId: `t${index}` })),
    ]);
    expect([await connection.erasePrincipal("ann"), await connection.erasePrincipal("ann")]).toEqual([602, 0]);
    expect(await connection.listThreads({ limit: 10 })).toMatchObject([{ principal: "bob" }]);
    expect([await connection.countRuns(query), await connection.countRuns({ limit: 1 })]).toEqual([0, 1]);
    expect(await connection.findRunIdByKey("ann", "k")).toBeUndefined();
    expect(await connection.readPayload(key, 0)).toBeUndefined();
    expect(await other.listThreads(query)).toHaveLength(1);
  });

  test("after erasePrincipal, another connection is notified, and cannot extend or confuse the threads", async () => {
    const store = await createStore();
    const eraser = await connectStore(store);
    const onChange = vi.fn();
    const writer = await connectStore(store, "agent", onChange);
    await writer.append([createCommit(0)]);
    await writer.append([createCommit(1)]);
    await eraser.erasePrincipal("ann");
    await vi.waitFor(() => expect(onChange).toHaveBeenCalledWith(), 5000);
    // This thread may reuse the erased one's row ids.
    for (const seq of [0, 1]) await eraser.append([createCommit(seq, { principal: "bob" })]);
    expect(await writer.readCommits(key, 0, 10)).toBeUndefined();
    expect(await writer.append([createCommit(2)])).toEqual([false]);
    expect(await writer.append([createCommit(0, { epoch: 8 })])).toEqual([true]);
    expect(await eraser.listThreads(query)).toHaveLength(1);
  });
}
