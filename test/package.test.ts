import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { REPOSITORY_ROOT } from "./support/tsc.ts";

test("the built package imports only its declared dependencies and peer dependencies", async () => {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  const entryPoints = readdirSync(join(REPOSITORY_ROOT, "dist")).flatMap((name) =>
    name.endsWith(".js") ? `dist/${name}` : [],
  );
  const options = {
    absWorkingDir: REPOSITORY_ROOT,
    outdir: "unused",
    write: false,
    metafile: true,
    logLevel: "error",
  } as const;
  const { metafile } = await build({ ...options, entryPoints, bundle: true, packages: "external", format: "esm" });
  const imported = Object.values(metafile.inputs)
    .flatMap(({ imports }) => imports)
    .filter(({ external, path }) => external && !path.startsWith("node:"))
    .map(({ path }) => /^(@[^/]+\/)?[^/]+/.exec(path)?.[0]);
  expect(imported).toContain("ws");
  expect(imported.filter((name) => !(name in { ...dependencies, ...peerDependencies }))).toEqual([]);
});
