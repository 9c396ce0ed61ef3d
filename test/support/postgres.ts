import { randomBytes } from "node:crypto";
import pg from "pg";
import { onTestFinished } from "vitest";

const SERVER_URL = process.env.TEST_DATABASE_URL as string;

/** Runs `query` on a new connection, and returns its rows. */
export async function runSql(query: string, url = SERVER_URL) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(query)).rows;
  } finally {
    await client.end();
  }
}

/**
 * Returns a store URL with a unique schema name, which is also the `application_name` of its connections.
 * `registerCleanup` receives the function that drops the schema.
 */
export function createEmptyDatabase(registerCleanup = onTestFinished) {
  const schema = `test_${randomBytes(6).toString("hex")}`;
  const url = new URL(SERVER_URL);
  url.searchParams.set("schema", schema);
  url.searchParams.set("application_name", schema);
  registerCleanup(async () => {
    await runSql(`DROP SCHEMA IF EXISTS ${schema}, ${schema}_queue CASCADE`);
  });
  return { url: url.href, schema };
}
