import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createTempDirectory } from "./runtime.ts";

/** Writes `files`, keyed by relative path, to a directory that is removed when the test finishes. Returns its path. */
export function createTempProject(files: Record<string, string | Uint8Array> = {}) {
  const directory = realpathSync(createTempDirectory());
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content);
  }
  return directory;
}
