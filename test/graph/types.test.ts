import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { type Diagnostic, runTsc, writeTypeScriptProject } from "../support/tsc.ts";
import { invalidPrograms } from "./invalid-programs.ts";
import { generateLargeProgram } from "./large-program.ts";

function compileFiles(files: Record<string, string>, flags: string[]) {
  const project = writeTypeScriptProject(files);
  try {
    return runTsc(project, flags);
  } finally {
    rmSync(project, { recursive: true });
  }
}

const programDirectory = join(import.meta.dirname, "valid-programs");
const validPrograms = readdirSync(programDirectory).map((file) => ({
  file,
  source: readFileSync(join(programDirectory, file), "utf8"),
}));

let diagnostics: Diagnostic[];
beforeAll(() => {
  const files = [...validPrograms, ...invalidPrograms].map(({ file, source }) => [file, source]);
  diagnostics = compileFiles(Object.fromEntries(files), []).diagnostics;
});

test.each(validPrograms)("$file compiles", ({ file }) => {
  expect(diagnostics.filter((diagnostic) => diagnostic.file === file)).toEqual([]);
});

test.each(invalidPrograms)("$description does not compile", ({ file, line, expectedText }) => {
  const fileDiagnostics = diagnostics.filter((diagnostic) => diagnostic.file === file);
  expect(new Set(fileDiagnostics.map((diagnostic) => diagnostic.line))).toEqual(new Set([line]));
  expect(fileDiagnostics[0]?.message).toContain(expectedText);
});

test("the number of type instantiations grows linearly with the number of nodes", () => {
  const [smallCount = 0, mediumCount = 0, largeCount = 0] = [20, 200, 380].map((nodeCount) => {
    const flags = ["--extendedDiagnostics", "--singleThreaded"];
    const { diagnostics, output } = compileFiles({ "large.ts": generateLargeProgram(nodeCount) }, flags);
    expect(diagnostics).toEqual([]);
    return Number(/Instantiations:\s+(\d+)/.exec(output)?.[1]);
  });
  expect((largeCount - mediumCount) / (mediumCount - smallCount)).toBeCloseTo(1, 1);
});
