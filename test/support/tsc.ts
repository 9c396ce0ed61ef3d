import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

export const REPOSITORY_ROOT = join(import.meta.dirname, "../..");

export interface Diagnostic {
  readonly file: string;
  readonly line: number;
  readonly message: string;
}

const COMPILER_OPTIONS = {
  target: "ESNext",
  lib: ["ESNext"],
  module: "NodeNext",
  types: ["node"],
  strict: true,
  noUncheckedIndexedAccess: true,
  verbatimModuleSyntax: true,
  allowImportingTsExtensions: true,
  skipLibCheck: true,
  noEmit: true,
};

/**
 * Writes a TypeScript project inside this package, so that "graphport" resolves to dist/. Returns its directory, which
 * the caller must remove.
 */
export function writeTypeScriptProject(files: Record<string, string>): string {
  mkdirSync(join(REPOSITORY_ROOT, ".tmp"), { recursive: true });
  const directory = mkdtempSync(join(REPOSITORY_ROOT, ".tmp", "project-"));
  const config = JSON.stringify({ compilerOptions: COMPILER_OPTIONS, files: Object.keys(files) });
  for (const [name, text] of Object.entries({ ...files, "tsconfig.json": config })) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), text);
  }
  return directory;
}

/** Runs `tsc` in `directory`. Requires the type declarations that `npm run build` writes. */
export function runTsc(directory: string, flags: string[] = []): { diagnostics: Diagnostic[]; output: string } {
  const compilerPath = join(REPOSITORY_ROOT, "node_modules/typescript/bin/tsc");
  const { stdout, stderr, status } = spawnSync(process.execPath, [compilerPath, "--pretty", "false", ...flags], {
    cwd: directory,
    encoding: "utf8",
  });
  if (stdout.includes("declaration file for module 'graphport")) throw new Error("Run `npm run build` first.");
  const diagnostics = [...stdout.matchAll(/^(.+?)\((\d+),\d+\): error (.*(?:\n {2}.*)*)/gm)].map(
    ([, file = "", line, message = ""]) => ({ file, line: Number(line), message }),
  );
  if (status !== 0 && diagnostics.length === 0) throw new Error(`tsc exited with status ${status}: ${stdout}${stderr}`);
  return { diagnostics, output: stdout };
}
