import type {
  DatabaseSync,
  PrepareOptions,
  SQLInputValue,
  StatementResultingChanges,
  StatementSync,
} from "node:sqlite";
import type { ThreadKey } from "../store.ts";

/** An id that no row has, since row ids start at 1. */
export const NO_ROW_ID = 0;

export interface ThreadRow {
  readonly id: number;
  readonly epoch: number;
}

/** Runs statements and transactions for one agent. Statements are prepared on first use, which shortens start-up. */
export class AgentDatabase {
  readonly agent: string;
  readonly #sqlite: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  /** By principal. Valid for one transaction, since `erasePrincipal` in any process frees an id for reuse. */
  readonly #namespaceIds = new Map<string, number>();

  constructor(sqlite: DatabaseSync, agent: string) {
    this.#sqlite = sqlite;
    this.agent = agent;
  }

  /** A row has no prototype, so copy it before it reaches user code. */
  getRow<Row>(sql: string, ...parameters: SQLInputValue[]): Row | undefined {
    return this.#getStatement(sql).get(...parameters) as Row | undefined;
  }

  /** Returns the first column of the first row, which is faster than `getRow`. */
  getValue<Value>(sql: string, ...parameters: SQLInputValue[]): Value | undefined {
    const statement = this.#getStatement(sql, { returnArrays: true });
    return (statement.get(...parameters) as unknown as [Value] | undefined)?.[0];
  }

  getRows<Row>(sql: string, ...parameters: SQLInputValue[]): Row[] {
    return this.#getStatement(sql).all(...parameters) as Row[];
  }

  /** Returns each row as an array of column values, which is faster than `getRows` for large results. */
  getTuples<Tuple extends unknown[]>(sql: string, ...parameters: SQLInputValue[]): Tuple[] {
    const statement = this.#getStatement(sql, { returnArrays: true });
    return statement.all(...parameters) as unknown as Tuple[];
  }

  execute(sql: string, ...parameters: SQLInputValue[]): StatementResultingChanges {
    return this.#getStatement(sql).run(...parameters);
  }

  runWriteTransaction<T>(operation: () => T): T {
    return this.#runTransaction("BEGIN IMMEDIATE", operation);
  }

  /** Like `runWriteTransaction`, but a power failure can undo it. */
  runUnsyncedTransaction<T>(operation: () => T): T {
    // This pragma takes effect when it is prepared, so it cannot be a cached statement.
    this.#sqlite.exec("PRAGMA synchronous = NORMAL");
    try {
      return this.runWriteTransaction(operation);
    } finally {
      this.#sqlite.exec("PRAGMA synchronous = FULL");
    }
  }

  /** All reads in `operation` see the same snapshot of the database. */
  runReadTransaction<T>(operation: () => T): T {
    return this.#runTransaction("BEGIN", operation);
  }

  /** A namespace is the pair of this agent and `principal`. Returns `NO_ROW_ID` until the pair's first commit. */
  getNamespaceId(principal: string): number {
    const cachedId = this.#namespaceIds.get(principal);
    if (cachedId !== undefined) return cachedId;
    const sql = "SELECT id FROM namespaces WHERE agent = ? AND principal = ?";
    const id = this.getValue<number>(sql, this.agent, principal);
    if (id === undefined) return NO_ROW_ID;
    this.#namespaceIds.set(principal, id);
    return id;
  }

  getOrInsertNamespace(principal: string): number {
    const id = this.getNamespaceId(principal);
    if (id !== NO_ROW_ID) return id;
    const sql = "INSERT INTO namespaces (agent, principal) VALUES (?, ?)";
    return Number(this.execute(sql, this.agent, principal).lastInsertRowid);
  }

  findThread({ principal, threadId }: ThreadKey): ThreadRow | undefined {
    const sql = "SELECT id, epoch FROM threads WHERE namespace_id = ? AND name = ?";
    return this.getRow(sql, this.getNamespaceId(principal), threadId);
  }

  #runTransaction<T>(beginSql: string, operation: () => T): T {
    this.#namespaceIds.clear();
    this.execute(beginSql);
    try {
      const result = operation();
      this.execute("COMMIT");
      return result;
    } catch (error) {
      if (this.#sqlite.isTransaction) this.execute("ROLLBACK");
      throw error;
    }
  }

  #getStatement(sql: string, options: PrepareOptions = {}): StatementSync {
    return this.#statements.getOrInsertComputed(sql, () => this.#sqlite.prepare(sql, options));
  }
}

/** Encodes an optional value for a column that holds JSON text. */
export function toJsonColumn(value: string | undefined): string | null {
  return value === undefined ? null : JSON.stringify(value);
}

export function parseJsonColumn(json: string | null): string | undefined {
  return json === null ? undefined : JSON.parse(json);
}
