import type { Commit } from "../store.ts";
import {
  type SubscriptionKey,
  type SubscriptionPutResult,
  type SubscriptionRow,
  type SubscriptionStore,
  toStoredSubscription,
} from "../subscriptions.ts";
import type { AgentDatabase } from "./database.ts";
import type { OwnerSession } from "./owner-session.ts";

/** Selects a `SubscriptionRow` from `subscriptions s` and `THREAD_JOIN`. */
const ROW_COLUMNS = `principal::json, t.name AS "threadId", run_name AS "runId", s.name AS "idJson", data, progress`;

/** OFFSET makes the planner look up each thread by index. */
const THREAD_JOIN = "CROSS JOIN LATERAL (SELECT principal, name FROM threads WHERE id = s.thread_id OFFSET 0) t";

/** The parameters are a namespace id, a thread id and a run id. */
const HAS_RUN = "thread_id = (SELECT id FROM threads WHERE namespace_id = $1 AND name = $2) AND run_name = $3";

const FIND_DUE_SQL = `SELECT EXISTS (SELECT FROM subscriptions WHERE agent_id = $1 AND due_at <= $2) AS "hasDue",
  (SELECT due_at FROM subscriptions WHERE agent_id = $1 AND due_at > $2 ORDER BY 1 LIMIT 1) AS "nextDueAt"`;

const LEASE_SQL = `WITH s AS (
    UPDATE subscriptions SET due_at = $3, lease_id = $4, is_woken = false WHERE id = ANY (ARRAY(
      SELECT id FROM subscriptions WHERE agent_id = $1 AND due_at <= $2 ORDER BY due_at, id LIMIT $5
      FOR UPDATE SKIP LOCKED
    )) RETURNING *
  )
  SELECT ${ROW_COLUMNS} FROM s ${THREAD_JOIN}, set_config('synchronous_commit', 'off', true) ORDER BY id`;

/** The property names in each JSON argument are the columns that its SQL function declares. */
export function createSubscriptionStore(database: AgentDatabase, session: OwnerSession): SubscriptionStore {
  function encodeKey({ principal, threadId, runId, id }: SubscriptionKey): object {
    const namespaceId = database.getNamespaceId(principal);
    return { namespace_id: namespaceId, thread_name: threadId, run_name: runId, name: JSON.stringify(id) };
  }

  return {
    async put(subscription, { now, maxCount }) {
      const request = {
        ...encodeKey(subscription),
        agent_id: database.agentId,
        progress: subscription.progress,
        data: subscription.data,
        now,
        max_count: maxCount,
        notification: session.encodeWorkNotification(),
      };
      const sql = "SELECT put_subscription($1, $2) AS result";
      const [row] = await database.query(sql, database.channel, JSON.stringify(request));
      return (row as { result: SubscriptionPutResult }).result;
    },
    async list({ principal, threadId, runId }) {
      const sql = `SELECT ${ROW_COLUMNS} FROM subscriptions s ${THREAD_JOIN} WHERE ${HAS_RUN} ORDER BY id`;
      const rows = await database.query<SubscriptionRow>(sql, database.getNamespaceId(principal), threadId, runId);
      return rows.map(toStoredSubscription);
    },
    async delete({ principal, threadId, runId, id }) {
      const sql = `DELETE FROM subscriptions WHERE ${HAS_RUN} AND name = $4`;
      await database.query(sql, database.getNamespaceId(principal), threadId, runId, JSON.stringify(id));
    },
    async claim({ now, leaseId, leaseMs, limit }) {
      const { agentId } = database;
      const [due] = await database.query<{ hasDue: boolean; nextDueAt: number | null }>(FIND_DUE_SQL, agentId, now);
      const rows = due?.hasDue
        ? await database.query<SubscriptionRow>(LEASE_SQL, agentId, now, now + leaseMs, leaseId, limit)
        : [];
      return { subscriptions: rows.map(toStoredSubscription), nextDueAt: due?.nextDueAt ?? undefined };
    },
    async update(updates, now) {
      const batch = updates.map((update, index) => ({
        ...encodeKey(update),
        index,
        lease_id: update.leaseId,
        progress: update.progress,
        due_at: update.dueAt,
        keeps_lease: update.keepsLease,
      }));
      const sql = "SELECT update_subscriptions($1, $2) AS index";
      const rows = await database.query<{ index: number }>(sql, JSON.stringify(batch), now);
      const appliedIndexes = new Set(rows.map(({ index }) => index));
      return updates.map((_, index) => appliedIndexes.has(index));
    },
  };
}

/** Encodes the `subscription_changes` argument of `append_commits`. */
export function encodeSubscriptionChanges(
  database: AgentDatabase,
  session: OwnerSession,
  commits: readonly Commit[],
): string | null {
  if (!commits.some(({ subscriptions }) => subscriptions)) return null;
  const inserts: object[] = [];
  const wakes: object[] = [];
  for (const [index, { subscriptions }] of commits.entries()) {
    if (!subscriptions) continue;
    const source = { commit_index: index, now: subscriptions.now };
    for (const { runId, id, progress, data } of subscriptions.insert) {
      inserts.push({ ...source, run_name: runId, name: JSON.stringify(id), progress, data });
    }
    for (const runId of subscriptions.wakeRunIds) wakes.push({ ...source, run_name: runId });
  }
  return JSON.stringify({ agent_id: database.agentId, notification: session.encodeWorkNotification(), inserts, wakes });
}
