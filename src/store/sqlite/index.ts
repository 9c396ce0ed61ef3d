import { resolve } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import { SharedResources } from "../shared-resources.ts";
import type { Store } from "../store.ts";

/** Stores threads in one SQLite file, which is created if it is missing. Several processes may share the file. */
export function sqliteStore(path: string): Store {
  const absolutePath = resolve(path);
  const handles = new SharedResources<DatabaseSync>();
  return {
    async connect(options) {
      const { openConnection } = await import("./connection.ts");
      return openConnection(absolutePath, options, handles);
    },
  };
}
