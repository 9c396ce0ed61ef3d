import { createRequire, findPackageJSON } from "node:module";
import { dirname } from "node:path";

/** Loads a CommonJS dependency synchronously, and in half the time of `import`, which first scans it for exports. */
export const requireDependency = createRequire(import.meta.url);

/** The root directory of the running copy of graphport. */
export const packageDirectory = dirname(requireDependency.resolve("graphport/package.json"));

export const packageVersion: string = requireDependency("graphport/package.json").version;

/** Whether the module `file` resolves "graphport" by itself, through a `node_modules` directory or its own package. */
export function isGraphportInstalled(file: string): boolean {
  try {
    return findPackageJSON("graphport", file) !== undefined;
  } catch {
    return false;
  }
}
