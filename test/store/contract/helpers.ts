import { hash } from "node:crypto";
import { onTestFinished } from "vitest";
import type { Commit, EventRequest, RunChange, Store, StoreConnection, WorkChanges } from "../../../src/store/store.ts";
import { createRecordingLogger } from "../../support/runtime.ts";

export const key = { principal: "ann", threadId: "t" };
export const info = { origin: "api", at: 1000, attachedOwnerId: null };
export const query = { principal: "ann", limit: 10 };

export type StoreFactory = () => Store | Promise<Store>;

export function createCommit(seq: number, overrides: Partial<Commit> = {}): Commit {
  const body = `"body ${seq}"`;
  return { ...key, epoch: 7, seq, body, info: seq === 0 ? info : undefined, runs: [], keys: [], ...overrides };
}

export function createRunChange(id: string, overrides: Partial<RunChange> = {}): RunChange {
  return { id, origin: "api", status: "completed", at: 1000, owner: null, ...overrides };
}

/** Opens a connection that is closed when the test finishes. Its `close` may be called more than once. */
export async function connectStore(store: Store, agent = "agent", onChange = () => {}, onWorkDue = () => {}) {
  const connection = await store.connect({ agent, logger: createRecordingLogger(), onChange, onWorkDue });
  const close = connection.close.bind(connection);
  let pendingClose: Promise<void> | undefined;
  connection.close = () => {
    pendingClose ??= close();
    return pendingClose;
  };
  onTestFinished(() => connection.close());
  return connection;
}

/** Returns `length` characters of 4 UTF-8 bytes each, which PostgreSQL cannot compress into an index entry. */
export function createIncompressibleText(length: number) {
  const getCodePoint = (index: number) => 0x10000 + (hash("sha256", String(index), "buffer").readUInt32BE() % 0x100000);
  return Array.from({ length }, (_, index) => String.fromCodePoint(getCodePoint(index))).join("");
}

type PutItem = WorkChanges["put"][number];

export function createItem(id: string, overrides: Partial<PutItem> = {}): PutItem {
  return { id, createdAt: 100, data: "{}", ...overrides };
}

export function createWork(...put: PutItem[]): WorkChanges {
  return { put, remove: [] };
}

export function createEvent(payload: string, overrides: Partial<EventRequest> = {}): EventRequest {
  const limits = { maxBufferedEvents: 1000, maxBufferedBytes: 100_000 };
  return { name: "paid", payload, now: 200, expiresAt: 1000, ...limits, ...overrides };
}

export function claimWork(connection: StoreConnection, now: number, overrides = {}) {
  return connection.claimWork({ now, leaseMs: 50, limit: 100, ownedOnly: false, ...overrides });
}

export async function claimIds(connection: StoreConnection, now: number, overrides = {}) {
  return (await claimWork(connection, now, overrides)).items.map(({ id }) => id);
}

export async function listItemIds(connection: StoreConnection, thread = key) {
  return (await connection.listWorkItems({ thread })).map(({ id }) => id);
}
