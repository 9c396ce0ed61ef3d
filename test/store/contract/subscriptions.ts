import { expect, test, vi } from "vitest";
import type { StoreConnection } from "../../../src/store/store.ts";
import { connectStore, createCommit, createRunChange, key, type StoreFactory } from "./helpers.ts";

const run = { ...key, runId: "r" };
const limits = { now: 100, maxCount: 2 };

function createSubscription(id: string, fields = {}) {
  return { ...run, id, data: '"data"', progress: "0", ...fields };
}

async function claimIds(connection: StoreConnection, now: number, leaseId = "lease") {
  const { subscriptions } = await connection.subscriptions.claim({ now, leaseId, leaseMs: 50, limit: 10 });
  return subscriptions.map(({ id }) => id);
}

function createWake(seq: number, now: number, runId = "r") {
  return createCommit(seq, { subscriptions: { now, insert: [], wakeRunIds: [runId] } });
}

function createUpdate(fields = {}) {
  return { ...run, id: "a", leaseId: "lease", progress: "1", keepsLease: false, ...fields };
}

export function defineSubscriptionTests(createStore: StoreFactory) {
  async function connectWithSubscription() {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0, { runs: [createRunChange("r")] })]);
    await connection.subscriptions.put(createSubscription("a"), limits);
    return connection;
  }

  test("a commit inserts subscriptions only if it is accepted, and signals other connections", async () => {
    const store = await createStore();
    const onWorkDue = vi.fn();
    const other = await connectStore(store, "agent", undefined, onWorkDue);
    const connection = await connectStore(store);
    const id = '\ud800\0"';
    const subscriptions = { now: 100, insert: [{ runId: "r", id, data: '"é"', progress: "0" }], wakeRunIds: ["r"] };
    await connection.append([createCommit(0)]);
    expect(await connection.append([createCommit(5, { subscriptions })])).toEqual([false]);
    expect(await connection.subscriptions.list(run)).toEqual([]);
    await connection.append([createCommit(1, { subscriptions, runs: [createRunChange("r")] })]);
    await vi.waitFor(() => expect(onWorkDue).toHaveBeenCalled());
    const claim = { now: 99, leaseId: "lease", leaseMs: 50, limit: 10 };
    expect(await other.subscriptions.claim(claim)).toEqual({ subscriptions: [], nextDueAt: 100 });
    const { subscriptions: claimed } = await other.subscriptions.claim({ ...claim, now: 100 });
    expect(claimed).toEqual([createSubscription(id, { data: '"é"' })]);
  });

  test("subscriptions are limited per run, listed oldest first, and private to their principal and agent", async () => {
    const store = await createStore();
    const connection = await connectStore(store);
    const { subscriptions } = connection;
    expect(await subscriptions.put(createSubscription("b"), limits)).toBe("missing");
    await connection.append([createCommit(0)]);
    const results = [];
    for (const id of ["b", "a", "c", "b"]) results.push(await subscriptions.put(createSubscription(id), limits));
    expect(results).toEqual(["stored", "stored", "full", "stored"]);
    expect(await subscriptions.put(createSubscription("c", { runId: "r2" }), limits)).toBe("stored");
    await subscriptions.delete({ ...run, principal: "other", id: "a" });
    expect(await subscriptions.list(run)).toEqual([createSubscription("b"), createSubscription("a")]);
    expect(await subscriptions.list({ ...run, principal: "other" })).toEqual([]);
    expect(await claimIds(await connectStore(store, "other"), 100)).toEqual([]);
    await subscriptions.delete({ ...run, id: "b" });
    expect(await claimIds(connection, 100)).toEqual(["a", "c"]);
  });

  test("a subscription's lease excludes other claims, can be extended, and fences its previous holder", async () => {
    const connection = await connectWithSubscription();
    const { subscriptions } = connection;
    expect(await claimIds(connection, 100)).toEqual(["a"]);
    expect(await claimIds(connection, 149)).toEqual([]);
    expect(await subscriptions.update([createUpdate({ keepsLease: true, dueAt: 200 })], 149)).toEqual([true]);
    expect(await claimIds(connection, 199)).toEqual([]);
    expect(await claimIds(connection, 200, "second")).toEqual(["a"]);
    const staleUpdates = [createUpdate({ progress: "2" }), createUpdate({ id: "unknown" })];
    expect(await subscriptions.update(staleUpdates, 200)).toEqual([false, false]);
    expect(await subscriptions.list(run)).toEqual([createSubscription("a", { progress: "1" })]);
  });

  test("a wake is never lost, and shortens neither a lease nor a backoff", async () => {
    const connection = await connectWithSubscription();
    const { subscriptions } = connection;
    await claimIds(connection, 100);
    await connection.append([createWake(1, 110)]);
    expect(await claimIds(connection, 110)).toEqual([]);
    await subscriptions.update([createUpdate()], 120);
    expect(await claimIds(connection, 120)).toEqual(["a"]);
    await subscriptions.update([createUpdate()], 130);
    await connection.append([createWake(2, 140, "other")]);
    expect(await claimIds(connection, 1000)).toEqual([]);
    await connection.append([createWake(3, 1000)]);
    expect(await claimIds(connection, 1000)).toEqual(["a"]);
    await subscriptions.update([createUpdate({ dueAt: 2000 })], 1000);
    await connection.append([createWake(4, 1100)]);
    expect(await claimIds(connection, 1999)).toEqual([]);
    expect(await claimIds(connection, 2000)).toEqual(["a"]);
  });

  test("new data keeps a subscription's progress, revokes its lease and ends its backoff", async () => {
    const connection = await connectWithSubscription();
    const { subscriptions } = connection;
    await claimIds(connection, 100);
    await subscriptions.put(createSubscription("a"), limits);
    expect(await subscriptions.update([createUpdate({ keepsLease: true, dueAt: 150 })], 100)).toEqual([true]);
    await subscriptions.put(createSubscription("a", { data: "2" }), limits);
    expect(await subscriptions.update([createUpdate()], 100)).toEqual([false]);
    expect(await claimIds(connection, 149)).toEqual([]);
    expect(await claimIds(connection, 150)).toEqual(["a"]);
    await subscriptions.update([createUpdate({ dueAt: 9000 })], 150);
    await subscriptions.put(createSubscription("a", { data: "3" }), { ...limits, now: 160 });
    expect(await subscriptions.list(run)).toEqual([createSubscription("a", { data: "3", progress: "1" })]);
    expect(await claimIds(connection, 160)).toEqual(["a"]);
  });

  test.each([
    ["deleteThread", (connection: StoreConnection) => connection.deleteThread(key, { ...createCommit(1) })],
    ["prune", (connection: StoreConnection) => connection.prune(Number.MAX_SAFE_INTEGER)],
    ["erasePrincipal", (connection: StoreConnection) => connection.erasePrincipal(key.principal)],
  ])("%s deletes subscriptions", async (_, deleteThread) => {
    const connection = await connectWithSubscription();
    expect(await deleteThread(connection)).toBeTruthy();
    await connection.append([createCommit(0)]);
    expect(await connection.subscriptions.list(run)).toEqual([]);
    const claim = { now: 0, leaseId: "lease", leaseMs: 50, limit: 10 };
    expect(await connection.subscriptions.claim(claim)).toEqual({ subscriptions: [], nextDueAt: undefined });
  });
}
