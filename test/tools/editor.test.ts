import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { DISCONNECTED_EDITOR } from "../../src/core/editor.ts";
import { type Editor, GraphportError } from "../../src/index.ts";
import { workspaceTools } from "../../src/tools/index.ts";
import { createTempProject } from "../support/project.ts";
import { type CallSpec, finishRun, readTextFile, startRun } from "./fixtures.ts";

function createEditor(buffers: Record<string, string>): Editor {
  return {
    ...DISCONNECTED_EDITOR,
    can: { read: true, write: true, terminal: false },
    readTextFile: async (path) => buffers[path] ?? Promise.reject(new GraphportError("failed", "No such file.")),
    async writeTextFile(path, text) {
      buffers[path] = text;
    },
  };
}

async function startEditorRun(editor: Editor, { cwd, root }: { cwd: string; root: string }, calls: CallSpec[]) {
  return (await startRun(workspaceTools, calls, { root, settings: { cwd }, services: { editor } })).run;
}

test.each([
  ["/remote/project", "/"],
  ["C:\\remote\\project", "\\"],
])("a remote editor receives only paths under its working directory %s", async (cwd, separator) => {
  const root = createTempProject({ a: "server content" });
  const editedPath = `${cwd}${separator}a`;
  const createdPath = `${cwd}${separator}src${separator}b`;
  const outsidePath = cwd.replace("project", "sibling");
  const buffers = { [editedPath]: "one", [outsidePath]: "private" };
  const run = await startEditorRun(createEditor(buffers), { cwd, root }, [
    ["edit_file", { path: "a", oldText: "one", newText: "two" }],
    ["write_file", { path: "src/b", content: "new" }],
    ["read_file", { path: "../sibling" }],
    ["list_files", {}],
  ]);
  const deniedResult = { failed: true, content: expect.stringContaining("outside") };
  expect(await finishRun(run)).toMatchObject([
    { content: "Edited a." },
    { content: "Wrote src/b." },
    deniedResult,
    deniedResult,
  ]);
  expect(buffers).toEqual({ [editedPath]: "two", [createdPath]: "new", [outsidePath]: "private" });
  expect(readTextFile(root, "a")).toBe("server content");
});

test("a local editor is not asked to read a symbolic link that points outside the root", async () => {
  const parentDirectory = createTempProject({ "root/a": "", secret: "" });
  const root = join(parentDirectory, "root");
  symlinkSync("../secret", join(root, "link"));
  const editor = createEditor({ [join(root, "link")]: "secret" });
  const run = await startEditorRun(editor, { cwd: root, root }, [["read_file", { path: "link" }]]);
  expect(await finishRun(run)).toMatchObject([{ failed: true, content: expect.stringContaining("outside") }]);
});

test("cancellation kills and releases the editor's terminal", async () => {
  const kill = vi.fn(async () => {});
  const release = vi.fn(async () => {});
  const output = async () => ({ text: "", truncated: false });
  const editor: Editor = {
    ...DISCONNECTED_EDITOR,
    can: { read: false, write: false, terminal: true },
    terminal: async () => ({ id: "t", wait: () => new Promise(() => {}), output, kill, release }),
  };
  const run = await startEditorRun(editor, { cwd: "/remote", root: createTempProject() }, [
    ["run_command", { command: "sleep 60" }],
  ]);
  await run.answer((await run.settled()).questions[0]?.id ?? "", true);
  await expect.poll(() => run.view().tools).toMatchObject([{ content: [{ type: "terminal", id: "t" }] }]);
  await run.cancel();
  await expect.poll(() => [kill, release].map(({ mock }) => mock.calls.length)).toEqual([1, 1]);
});
