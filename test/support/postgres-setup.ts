import { startPostgres } from "./postgres-server.ts";

/** Vitest global setup: starts a temporary PostgreSQL server, unless TEST_DATABASE_URL is set. */
export default async function setup() {
  if (process.env.TEST_DATABASE_URL) return undefined;
  const server = await startPostgres(["fsync=off", "max_connections=300"]);
  process.env.TEST_DATABASE_URL = server.url;
  return server.remove;
}
