import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { sqliteStore } from "../store/sqlite/index.ts";
import type { Store } from "../store/store.ts";

/** Returns a SQLite store in the project's `.graphport` directory, which only its owner can read and git ignores. */
export function createProjectStore(projectDirectory: string): Store {
  const storeDirectory = resolve(projectDirectory, ".graphport");
  const gitignoreFile = join(storeDirectory, ".gitignore");
  const store = sqliteStore(join(storeDirectory, "state.db"));
  return {
    async connect(options) {
      const connection = await store.connect(options);
      if (!existsSync(gitignoreFile)) writeFileSync(gitignoreFile, "*\n");
      return connection;
    },
  };
}
