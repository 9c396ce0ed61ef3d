import { existsSync, realpathSync } from "node:fs";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";
import { GraphportError } from "../core/errors.ts";
import { toEsmExports } from "./commonjs-interop.ts";
import { getSourceFiles, registerEntryModule, resolveFrom } from "./hooks.ts";
import { stopTranspiler } from "./transpile.ts";

export type Exports = Readonly<Record<string, unknown>>;

/** Imports a user's TypeScript or JavaScript module by its absolute path, whatever its package.json specifies. */
export async function importModule(file: string): Promise<Exports> {
  if (!existsSync(file)) {
    throw new GraphportError("not_found", `The module ${file} does not exist. Run "graphport init" to create one.`);
  }
  const realPath = realpathSync(file);
  registerEntryModule(realPath);
  try {
    return toEsmExports(await import(pathToFileURL(realPath).href));
  } catch (cause) {
    throw new GraphportError("failed", `Cannot load ${file}: ${summarizeError(cause)}`, { cause });
  } finally {
    await stopTranspiler();
  }
}

/** Returns a function that imports the same copy of a package as `file`, a module that `importModule` has loaded. */
export function createImporter(file: string): (specifier: string) => Promise<unknown> {
  return (specifier) => import(resolveFrom(realpathSync(file), specifier));
}

/** Returns the first line of the error's message, and its innermost location in the user's source files. */
function summarizeError(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const [firstLine = ""] = error.message.split("\n");
  const filePattern = getSourceFiles().map(RegExp.escape).join("|");
  const [, file, line] = new RegExp(`(${filePattern}):(\\d+):\\d+`).exec(error.stack ?? "") ?? [];
  return file === undefined ? firstLine.trim() : `${firstLine.trim()} (${basename(file)}:${line})`;
}
