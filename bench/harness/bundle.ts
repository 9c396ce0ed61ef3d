import { join } from "node:path";
import { build } from "esbuild";

const BENCH_DIRECTORY = join(import.meta.dirname, "..");

export const PROJECT_ROOT = join(BENCH_DIRECTORY, "..");

/** On the project's file system, because the system's temporary directory may be a tmpfs, where fsync is a no-op. */
export const TEMP_DIRECTORY = join(PROJECT_ROOT, ".tmp/bench");

/**
 * Compiles `modulePath`, relative to bench/, and returns the path of the output.
 * Measured processes run JavaScript, so that their start-up time and memory do not include type stripping.
 */
export async function bundleModule(modulePath: string): Promise<string> {
  await build({
    entryPoints: [join(BENCH_DIRECTORY, modulePath)],
    outbase: BENCH_DIRECTORY,
    outdir: TEMP_DIRECTORY,
    outExtension: { ".js": ".mjs" },
    bundle: true,
    splitting: true,
    packages: "external",
    // `paths` in bench/tsconfig.json would resolve "graphport" to src/ instead of dist/.
    tsconfigRaw: {},
    format: "esm",
    platform: "node",
  });
  return join(TEMP_DIRECTORY, modulePath.replace(/\.ts$/, ".mjs"));
}
