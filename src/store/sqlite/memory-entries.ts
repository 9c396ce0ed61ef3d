import { getMemoryEntryBytes, toMemoryKeyRange } from "../memory-keys.ts";
import type { MemoryEntry, MemoryKey, MemoryQuery } from "../store.ts";
import type { AgentDatabase } from "./database.ts";

const WHERE_KEY = "WHERE namespace_id = ? AND scope = ? AND key = ?";

export function readMemory(database: AgentDatabase, { principal, scope, key }: MemoryKey): string | undefined {
  const sql = `SELECT value FROM memory_entries ${WHERE_KEY}`;
  return database.getRow<{ value: string }>(sql, database.getNamespaceId(principal), scope, Buffer.from(key))?.value;
}

export function writeMemory(
  database: AgentDatabase,
  memoryKey: MemoryKey,
  value: string | undefined,
  { maxBytes }: { readonly maxBytes: number },
): boolean {
  const { principal, scope, key } = memoryKey;
  const addedBytes = getMemoryEntryBytes(key, value) - getMemoryEntryBytes(key, readMemory(database, memoryKey));
  const usageSql = "SELECT memory_bytes AS bytes FROM namespaces WHERE id = ?";
  const usedBytes = database.getRow<{ bytes: number }>(usageSql, database.getNamespaceId(principal))?.bytes ?? 0;
  if (addedBytes > 0 && usedBytes + addedBytes > maxBytes) return false;
  const namespaceId =
    value === undefined ? database.getNamespaceId(principal) : database.getOrInsertNamespace(principal);
  database.execute("UPDATE namespaces SET memory_bytes = memory_bytes + ? WHERE id = ?", addedBytes, namespaceId);
  if (value === undefined) {
    database.execute(`DELETE FROM memory_entries ${WHERE_KEY}`, namespaceId, scope, Buffer.from(key));
  } else {
    const sql = "REPLACE INTO memory_entries (namespace_id, scope, key, value) VALUES (?, ?, ?, ?)";
    database.execute(sql, namespaceId, scope, Buffer.from(key), value);
  }
  return true;
}

export function listMemory(database: AgentDatabase, query: MemoryQuery): MemoryEntry[] {
  const { start, end } = toMemoryKeyRange(query);
  const sql = `SELECT key, value FROM memory_entries
    WHERE namespace_id = ? AND scope = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?`;
  const namespaceId = database.getNamespaceId(query.principal);
  const rows = database.getTuples<[key: Uint8Array, value: string]>(
    sql,
    namespaceId,
    query.scope,
    start,
    end,
    query.limit,
  );
  return rows.map(([key, value]) => ({ key: Buffer.from(key).toString(), value }));
}
