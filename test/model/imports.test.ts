import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { REPOSITORY_ROOT } from "../support/tsc.ts";

/** Returns `entry` and every module or package that it imports statically, directly or transitively. */
async function listStaticImports(entry: string) {
  const options = {
    absWorkingDir: REPOSITORY_ROOT,
    bundle: true,
    write: false,
    metafile: true,
    packages: "external",
  } as const;
  const { inputs } = (await build({ ...options, entryPoints: [join(REPOSITORY_ROOT, entry)], format: "esm" })).metafile;
  const modules = new Set([entry]);
  for (const file of modules) {
    for (const { path, kind } of inputs[file]?.imports ?? []) if (kind === "import-statement") modules.add(path);
  }
  return [...modules];
}

test("src/index.ts imports no module of src/model or src/tools except agentTool", async () => {
  const modules = await listStaticImports("src/index.ts");
  expect(modules).toContain("src/graph/graph.ts");
  expect(modules.filter((path) => /^src\/(model|tools)\//.test(path))).toEqual(["src/tools/agent-tool.ts"]);
});

test("src/index.ts imports the A2A client only dynamically", async () => {
  const modules = await listStaticImports("src/index.ts");
  expect(modules.filter((path) => /^src\/(remote|transport)\//.test(path))).toEqual(["src/remote/remote-agent.ts"]);
});

test.each(["src/model/index.ts", "src/tools/index.ts"])(
  "%s imports no provider or MCP client statically",
  async (entry) => {
    const modules = await listStaticImports(entry);
    expect(modules).toContain("valibot");
    expect(modules.filter((path) => /^(@ai-sdk|@modelcontextprotocol|zod)/.test(path))).toEqual([]);
  },
);
