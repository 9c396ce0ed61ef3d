import { GraphportError } from "../core/errors.ts";
import { memoryStore } from "../store/memory/index.ts";
import { postgresStore } from "../store/postgres/index.ts";
import { sqliteStore } from "../store/sqlite/index.ts";
import type { Store } from "../store/store.ts";

export function isMemoryLocation(location: string): boolean {
  return /^(memory|:memory:)$/i.test(location);
}

export function isPostgresUrl(location: string): boolean {
  return /^postgres(ql)?:\/\//i.test(location);
}

/** Creates the store for `location`, the value of `--store`. */
export function createStore(location: string): Store {
  if (isMemoryLocation(location)) return memoryStore();
  if (isPostgresUrl(location)) return postgresStore(location);
  const description = describeConnectionString(location);
  if (description === undefined) return sqliteStore(location);
  throw new GraphportError(
    "unsupported",
    `--store takes "memory", the path of a SQLite file or a postgres:// URL, not ${description}.`,
  );
}

/**
 * Describes a malformed or unsupported connection string, which must not become a file name. The description does not
 * quote `location`, which may contain a password. Returns `undefined` for a file path.
 */
function describeConnectionString(location: string): string | undefined {
  const [, prefix, scheme] = /^(.*?)\b([a-z][a-z\d+.:-]{1,30}):\/\//i.exec(location) ?? [];
  if (scheme) return prefix ? "a URL with quotes or other text before it" : `a ${scheme} URL`;
  if (/^postgres(ql)?:/i.test(location)) return "a URL without the two slashes";
  if (/^["']?(host|hostaddr|server|dbname|user|password)\s*=/i.test(location)) return "a list of key=value settings";
  return undefined;
}
