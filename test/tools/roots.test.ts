import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { resolveInRoots } from "../../src/tools/index.ts";
import { createTempProject } from "../support/project.ts";

function createDirectoryTree() {
  const parentDirectory = createTempProject({
    "root/src/a.ts": "",
    "root/..dots": "",
    "root-other/secret": "",
    "second/b.ts": "",
  });
  const root = join(parentDirectory, "root");
  const symlinkTargets = {
    inner: "src",
    out: "../root-other",
    "out-file": "../root-other/secret",
    dangling: "../root-other/new",
    loop: "loop",
    "dangling-loop": "missing/../dangling-loop",
  };
  for (const [name, target] of Object.entries(symlinkTargets)) symlinkSync(target, join(root, name));
  return { parentDirectory, root, ctx: { cwd: root, roots: [root, join(parentDirectory, "second")] } };
}

test.each([
  [".", "root"],
  ["src/a.ts", "root/src/a.ts"],
  ["..dots", "root/..dots"],
  ["inner/a.ts", "root/src/a.ts"],
  ["inner/new/deep.ts", "root/src/new/deep.ts"],
  ["../second/b.ts", "second/b.ts"],
])("%s resolves to %s", async (path, expectedPath) => {
  const { parentDirectory, ctx } = createDirectoryTree();
  expect(await resolveInRoots(ctx, path)).toBe(join(parentDirectory, expectedPath));
});

test.each([
  "..",
  "../root-other/secret",
  "../root-other/secret/below",
  "out/secret",
  "out/new/deep",
  "out-file",
  "dangling",
  "loop",
  "dangling-loop",
])("%s is rejected with not_allowed", async (path) => {
  await expect(resolveInRoots(createDirectoryTree().ctx, path)).rejects.toMatchObject({ code: "not_allowed" });
});

test("a root may be a symbolic link", async () => {
  const { root } = createDirectoryTree();
  const cwd = join(root, "inner");
  expect(await resolveInRoots({ cwd, roots: [cwd] }, "a.ts")).toBe(join(root, "src/a.ts"));
});

test("`cwd` grants no access outside `roots`", async () => {
  const { parentDirectory, root } = createDirectoryTree();
  const expectedError = { code: "not_allowed" };
  await expect(
    resolveInRoots({ cwd: join(parentDirectory, "root-other"), roots: [root] }, "secret"),
  ).rejects.toMatchObject(expectedError);
  await expect(resolveInRoots({ cwd: root, roots: [] }, "src/a.ts")).rejects.toMatchObject(expectedError);
});
