import { toMemoryKeyRange } from "../memory-keys.ts";
import type { MemoryEntry, MemoryKey, MemoryQuery } from "../store.ts";
import { type AgentDatabase, hashNames } from "./database.ts";

/** The first condition on each bound and the first sort key repeat the expression of `memory_entries_by_key`. */
const LIST_SQL = `SELECT key, value FROM memory_entries WHERE namespace_id = $1 AND scope_hash = $2
    AND substr(key, 1, 1000) >= substr($3::bytea, 1, 1000) AND key >= $3
    AND substr(key, 1, 1000) <= substr($4::bytea, 1, 1000) AND key < $4
  ORDER BY substr(key, 1, 1000), key LIMIT $5`;

export async function readMemory(database: AgentDatabase, key: MemoryKey): Promise<string | undefined> {
  const sql = "SELECT value FROM memory_entries WHERE key_hash = $1";
  const [row] = await database.query<{ value: string }>(sql, hashMemoryKey(database, key));
  return row?.value;
}

export async function writeMemory(
  database: AgentDatabase,
  key: MemoryKey,
  value: string | undefined,
  { maxBytes }: { readonly maxBytes: number },
): Promise<boolean> {
  const [row] = await database.query<{ isAccepted: boolean }>(
    'SELECT write_memory(ROW($1, $2, $3, $4, $5), $6) AS "isAccepted"',
    hashMemoryKey(database, key),
    database.getNamespaceId(key.principal),
    hashNames([key.scope]),
    Buffer.from(key.key),
    value,
    maxBytes,
  );
  return row?.isAccepted === true;
}

export async function listMemory(database: AgentDatabase, query: MemoryQuery): Promise<MemoryEntry[]> {
  const { start, end } = toMemoryKeyRange(query);
  const parameters = [database.getNamespaceId(query.principal), hashNames([query.scope]), start, end, query.limit];
  const rows = await database.query<{ key: Buffer; value: string }>(LIST_SQL, ...parameters);
  return rows.map(({ key, value }) => ({ key: key.toString(), value }));
}

function hashMemoryKey(database: AgentDatabase, { principal, scope, key }: MemoryKey): string {
  return hashNames([database.agent, principal, scope, key.toWellFormed()]);
}
