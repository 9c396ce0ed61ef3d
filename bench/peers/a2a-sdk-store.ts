import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import Sqlite from "better-sqlite3";
import { type Dialect, Kysely, PostgresDialect, SqliteDialect } from "kysely";

const databaseUrl = process.env.PEER_DATABASE_URL;
const migrationCliPath = fileURLToPath(new URL("cli/a2a_db.js", import.meta.resolve("@a2a-js/sdk")));
execFileSync(process.execPath, [migrationCliPath, "upgrade", "--url", databaseUrl ?? "sqlite:./tasks.db"]);

async function createDialect(): Promise<Dialect> {
  if (databaseUrl) {
    const { Pool } = await import("pg");
    return new PostgresDialect({ pool: new Pool({ connectionString: databaseUrl }) });
  }
  const database = new Sqlite("tasks.db");
  // The SDK's guide does not enable WAL mode, but without it this peer would be several times slower.
  database.pragma("journal_mode = WAL");
  return new SqliteDialect({ database });
}

export const taskStore = new DatabaseTaskStore(new Kysely({ dialect: await createDialect() }));
