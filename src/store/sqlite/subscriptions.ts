import type { ThreadKey } from "../store.ts";
import {
  type NewSubscription,
  type RunKey,
  type StoredSubscription,
  type SubscriptionChanges,
  type SubscriptionClaim,
  type SubscriptionKey,
  type SubscriptionPutResult,
  type SubscriptionRow,
  type SubscriptionStore,
  type SubscriptionUpdate,
  toStoredSubscription,
} from "../subscriptions.ts";
import { type AgentDatabase, NO_ROW_ID } from "./database.ts";
import { retryWhileBusy } from "./errors.ts";
import { signalWorkDue } from "./events.ts";

const SELECT_ROWS = `SELECT s.id AS rowId, principal, t.name AS threadId, run_name AS runId, s.name AS idJson, data, progress
  FROM subscriptions s CROSS JOIN threads t ON t.id = s.thread_id CROSS JOIN namespaces n ON n.id = t.namespace_id`;

/** The parameters are those of `toKeyParameters`. */
const HAS_KEY = "thread_id = ? AND run_name = ? AND name = ?";

export function createSubscriptionStore(database: AgentDatabase): SubscriptionStore {
  return {
    put: (subscription, options) =>
      retryWhileBusy(() => database.runWriteTransaction(() => putSubscription(database, subscription, options))),
    list: (run) => retryWhileBusy(() => database.runReadTransaction(() => listSubscriptions(database, run))),
    delete: (key) => retryWhileBusy(() => database.runWriteTransaction(() => deleteSubscription(database, key))),
    claim: (claim) => retryWhileBusy(() => claimSubscriptions(database, claim)),
    update: (updates, now) =>
      retryWhileBusy(() =>
        database.runUnsyncedTransaction(() => updates.map((update) => updateSubscription(database, update, now))),
      ),
  };
}

export function applySubscriptionChanges(database: AgentDatabase, key: ThreadKey, changes: SubscriptionChanges): void {
  const threadRowId = getThreadRowId(database, key);
  for (const subscription of changes.insert) insertSubscription(database, threadRowId, subscription, changes.now);
  const sql = `UPDATE subscriptions SET is_woken = 1, due_at = coalesce(due_at, ?)
    WHERE thread_id = ? AND run_name = ? AND (NOT is_woken OR due_at IS NULL)`;
  let changeCount = changes.insert.length;
  for (const runId of changes.wakeRunIds) {
    changeCount += Number(database.execute(sql, changes.now, threadRowId, runId).changes);
  }
  if (changeCount > 0) signalWorkDue(database);
}

function putSubscription(
  database: AgentDatabase,
  subscription: StoredSubscription,
  { now, maxCount }: { now: number; maxCount: number },
): SubscriptionPutResult {
  const threadRowId = getThreadRowId(database, subscription);
  if (threadRowId === NO_ROW_ID) return "missing";
  const others = listSubscriptions(database, subscription);
  const previous = others.find(({ id }) => id === subscription.id);
  if (!previous) {
    if (others.length >= maxCount) return "full";
    insertSubscription(database, threadRowId, subscription, now);
  } else if (previous.data !== subscription.data) {
    const sql = `UPDATE subscriptions SET data = ?, due_at = iif(lease_id IS NULL, ?, due_at), lease_id = NULL
      WHERE ${HAS_KEY}`;
    database.execute(sql, subscription.data, now, ...toKeyParameters(database, subscription));
  }
  signalWorkDue(database);
  return "stored";
}

function insertSubscription(
  database: AgentDatabase,
  threadRowId: number,
  { runId, id, data, progress }: NewSubscription,
  now: number,
): void {
  const sql = `INSERT INTO subscriptions (agent, thread_id, run_name, name, due_at, progress, data)
    VALUES (?, ?, ?, ?, ?, ?, ?)`;
  database.execute(sql, database.agent, threadRowId, runId, JSON.stringify(id), now, progress, data);
}

function listSubscriptions(database: AgentDatabase, run: RunKey): StoredSubscription[] {
  const sql = `${SELECT_ROWS} WHERE thread_id = ? AND run_name = ? ORDER BY s.id`;
  return database.getRows<SubscriptionRow>(sql, getThreadRowId(database, run), run.runId).map(toStoredSubscription);
}

function deleteSubscription(database: AgentDatabase, key: SubscriptionKey): void {
  database.execute(`DELETE FROM subscriptions WHERE ${HAS_KEY}`, ...toKeyParameters(database, key));
}

function claimSubscriptions(
  database: AgentDatabase,
  claim: SubscriptionClaim,
): { subscriptions: StoredSubscription[]; nextDueAt: number | undefined } {
  const sql = `SELECT EXISTS (SELECT 1 FROM subscriptions WHERE agent = ?1 AND due_at <= ?2) AS hasDue,
    (SELECT min(due_at) FROM subscriptions WHERE agent = ?1 AND due_at > ?2) AS nextDueAt`;
  const row = database.getRow<{ hasDue: number; nextDueAt: number | null }>(sql, database.agent, claim.now);
  const subscriptions = row?.hasDue ? database.runUnsyncedTransaction(() => leaseSubscriptions(database, claim)) : [];
  return { subscriptions, nextDueAt: row?.nextDueAt ?? undefined };
}

function leaseSubscriptions(database: AgentDatabase, claim: SubscriptionClaim): StoredSubscription[] {
  const { now, leaseId, leaseMs, limit } = claim;
  const selectSql = `${SELECT_ROWS} WHERE s.agent = ? AND due_at <= ? ORDER BY due_at, s.id LIMIT ?`;
  const rows = database.getRows<SubscriptionRow & { rowId: number }>(selectSql, database.agent, now, limit);
  const updateSql = "UPDATE subscriptions SET due_at = ?, lease_id = ?, is_woken = 0 WHERE id = ?";
  for (const { rowId } of rows) database.execute(updateSql, now + leaseMs, leaseId, rowId);
  return rows.map(toStoredSubscription);
}

function updateSubscription(database: AgentDatabase, update: SubscriptionUpdate, now: number): boolean {
  const { progress, dueAt = null, keepsLease, leaseId } = update;
  const sql = `UPDATE subscriptions SET progress = ?, due_at = coalesce(?, iif(is_woken, ?, NULL)), lease_id = ?
    WHERE ${HAS_KEY} AND lease_id = ?`;
  const values = [progress, dueAt, now, keepsLease ? leaseId : null];
  return database.execute(sql, ...values, ...toKeyParameters(database, update), leaseId).changes > 0;
}

function getThreadRowId(database: AgentDatabase, key: ThreadKey): number {
  return database.findThread(key)?.id ?? NO_ROW_ID;
}

function toKeyParameters(database: AgentDatabase, key: SubscriptionKey): (string | number)[] {
  return [getThreadRowId(database, key), key.runId, JSON.stringify(key.id)];
}
