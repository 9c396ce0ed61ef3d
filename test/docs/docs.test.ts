import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { afterAll, beforeAll, expect, test } from "vitest";
import { REPOSITORY_ROOT, runTsc, writeTypeScriptProject } from "../support/tsc.ts";
import { extractCodeBlocks } from "./code-blocks.ts";

const pages = [
  ...readdirSync(REPOSITORY_ROOT).filter((name) => name === "README.md"),
  ...readdirSync(join(REPOSITORY_ROOT, "docs"), { recursive: true, encoding: "utf8" }).map((name) => `docs/${name}`),
].filter((name) => name.endsWith(".md"));
const blocks = pages.flatMap((page) => extractCodeBlocks(page, readFileSync(join(REPOSITORY_ROOT, page), "utf8")));

let projectDirectory: string;
beforeAll(() => {
  projectDirectory = writeTypeScriptProject(Object.fromEntries(blocks.map(({ file, source }) => [file, source])));
});
afterAll(() => rmSync(projectDirectory, { recursive: true }));

test("every TypeScript block compiles against the built package", () => {
  const errors = runTsc(projectDirectory).diagnostics.map(
    ({ file, line, message }) => `${dirname(file)}:${line} ${message}`,
  );
  expect(errors).toEqual([]);
});

test.each(blocks.filter(({ isExecutable }) => isExecutable).map(({ page, line, file }) => [`${page}:${line}`, file]))(
  "the assertions at %s pass",
  async (_location, file) => {
    const source = join(projectDirectory, file);
    const outfile = `${source}.mjs`;
    await build({
      entryPoints: [source],
      outfile,
      bundle: true,
      packages: "external",
      format: "esm",
      platform: "node",
      sourcemap: "inline",
    });
    const options = { cwd: dirname(source), timeout: 50_000, killSignal: "SIGKILL" } as const;
    await promisify(execFile)(process.execPath, ["--enable-source-maps", outfile], options);
  },
);

test("a block keeps its page's line numbers, regardless of indentation and line endings", () => {
  const page = ["```sh", "ls", "```", "- item", "  ```ts", "  // agent.ts", "  ```", "```ts", '"node:assert"', "```"];
  expect(extractCodeBlocks("a.md", page.join("\r\n"))).toEqual([
    { page: "a.md", line: 6, file: "a.md/agent.ts", source: "\n\n\n\n\n  // agent.ts\n", isExecutable: false },
    { page: "a.md", line: 9, file: "a.md/line-9.ts", source: '\n\n\n\n\n\n\n\n"node:assert"\n', isExecutable: true },
  ]);
});

test("every relative link resolves to an existing file and heading", () => {
  const listAnchors = (page: string) =>
    [...readFileSync(page, "utf8").matchAll(/^#+ (.+)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const links = pages.flatMap((page) =>
    [...readFileSync(join(REPOSITORY_ROOT, page), "utf8").matchAll(/\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)/g)].map(
      ([, path, anchor]) => ({
        page,
        target: join(REPOSITORY_ROOT, path ? join(dirname(page), path) : page),
        anchor,
      }),
    ),
  );
  expect(links).not.toEqual([]);
  expect(
    links.filter(({ target, anchor }) => !existsSync(target) || (anchor && !listAnchors(target).includes(anchor))),
  ).toEqual([]);
});
