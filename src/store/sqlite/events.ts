import type { EventRequest, EventResult } from "../store.ts";
import type { AgentDatabase } from "./database.ts";

export function sendEvent(database: AgentDatabase, event: EventRequest): EventResult {
  const { agent } = database;
  const { name, payload, idempotencyKey, now, expiresAt } = event;
  database.execute("DELETE FROM buffered_events WHERE agent = ? AND expires_at <= ?", agent, now);
  database.execute("DELETE FROM event_keys WHERE agent = ? AND expires_at <= ?", agent, now);
  const keySql = "SELECT 1 FROM event_keys WHERE agent = ? AND name = ? AND key = ?";
  const isDuplicate = idempotencyKey !== undefined && database.getRow(keySql, agent, name, idempotencyKey);
  if (isDuplicate) return { status: "duplicate", waiterCount: 0 };

  const deliverSql = `UPDATE work_items INDEXED BY work_items_by_event SET event_payload = ?, due_at = ?
    WHERE agent = ? AND event_name = ? AND event_payload IS NULL
      AND lease_expires_at IS NULL AND (due_at IS NULL OR due_at > ?)`;
  const waiterCount = Number(database.execute(deliverSql, payload, now, agent, name, now).changes);
  if (waiterCount > 0) signalWorkDue(database);
  else if (!bufferEvent(database, event)) return { status: "full", waiterCount };

  if (idempotencyKey !== undefined) {
    const insertSql = "INSERT INTO event_keys (agent, name, key, expires_at) VALUES (?, ?, ?, ?)";
    database.execute(insertSql, agent, name, idempotencyKey, expiresAt);
  }
  return { status: waiterCount > 0 ? "delivered" : "buffered", waiterCount };
}

/** Deletes the oldest buffered event named `name` that has not expired at `now`, and returns its payload. */
export function takeBufferedPayload(database: AgentDatabase, name: string, now: number): string | undefined {
  const sql = `DELETE FROM buffered_events WHERE id = (
      SELECT id FROM buffered_events INDEXED BY buffered_events_by_name
      WHERE agent = ? AND name = ? AND expires_at > ? ORDER BY id LIMIT 1
    ) RETURNING payload`;
  return database.getRow<{ payload: string }>(sql, database.agent, name, now)?.payload;
}

/** Makes the change pollers of other connections call `onWorkDue`. */
export function signalWorkDue(database: AgentDatabase): void {
  database.execute("UPDATE counters SET work_signal_count = work_signal_count + 1");
}

/** Returns `false` if the event would exceed one of its limits. */
function bufferEvent(database: AgentDatabase, event: EventRequest): boolean {
  const { agent } = database;
  const payloadBytes = Buffer.byteLength(event.payload);
  const usageSql = "SELECT count(*) AS count, total(payload_bytes) AS bytes FROM buffered_events WHERE agent = ?";
  const usage = database.getRow(usageSql, agent) as { count: number; bytes: number };
  if (usage.count >= event.maxBufferedEvents || usage.bytes + payloadBytes > event.maxBufferedBytes) return false;
  const sql = "INSERT INTO buffered_events (agent, name, expires_at, payload_bytes, payload) VALUES (?, ?, ?, ?, ?)";
  database.execute(sql, agent, event.name, event.expiresAt, payloadBytes, event.payload);
  return true;
}
