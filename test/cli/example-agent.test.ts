import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import releaseNotes from "../../src/example/release-notes.ts";
import { createTempProject } from "../support/project.ts";
import { openRuntime } from "../support/runtime.ts";
import { createRepository, runGit } from "./fixtures.ts";

async function requestNotes(root: string, prompt = "Write the notes", cwd?: string) {
  const thread = (await openRuntime(releaseNotes, { root })).thread();
  const run = await thread.send(prompt, { settings: { cwd } });
  const view = await run.settled();
  const answer = async (approved: boolean) => {
    await run.answer(view.questions[0]?.id ?? "", approved);
    return run.settled();
  };
  return { ...view, thread, answer, notes: view.text.replace(/ \(\w{7,}\)$/gm, "") };
}

const getNotesPath = (root: string) => join(root, "RELEASE_NOTES.md");

test("conventional and free-form commits are classified into sections", async () => {
  const subjects = ["Fixed a crash", "feat(api)!: drop v1", "docs: add a guide", "Add export", "Tidy up", "Address it"];
  expect((await requestNotes(createRepository(...subjects))).notes).toBe(
    [
      "# Release notes\n\n6 changes.",
      "## Breaking changes\n\n- api: drop v1",
      "## Features\n\n- Add export",
      "## Fixes\n\n- Fixed a crash",
      "## Other changes\n\n- Address it\n- Tidy up",
      "## Documentation\n\n- add a guide\n",
    ].join("\n\n"),
  );
});

test("a BREAKING CHANGE footer takes precedence over the subject", async () => {
  const { notes } = await requestNotes(
    createRepository("refactor: rename it\r\n\r\nBREAKING CHANGE: the old name is gone"),
  );
  expect(notes).toContain("## Breaking changes\n\n- rename it\n");
});

test.each([
  [["a", "v1", "b", "v2", "c"], "notes", "1 change since v2."],
  [["a", "v1", "b", "c", "v2"], "notes since the last release", "2 changes since v1."],
  [["a", "v1.0", "b", "v2", "c"], "Notes since v1.0.", "2 changes since v1.0."],
  [["a", "v1"], "since v1", "Nothing has changed here since v1."],
  [["a"], "since v9", 'no tag or commit named "v9"'],
  [["a"], "since --output=x", "1 change."],
  [[], "notes", "no commits yet"],
])("the history %j with the prompt %j yields %j", async (history, prompt, expectedText) => {
  expect((await requestNotes(createRepository(...history), prompt)).text).toContain(expectedText);
});

test("the notes of a shallow clone state that older commits are missing", async () => {
  const origin = createRepository("Add one", "Add two");
  const clone = createTempProject();
  runGit(clone, "clone", "--quiet", "--depth=1", `file://${origin}`, ".");
  expect((await requestNotes(clone)).text).toContain("1 change. The clone is shallow");
});

test("a directory outside a repository gets an explanation", async () => {
  expect(await requestNotes(createTempProject())).toMatchObject({
    status: "completed",
    text: expect.stringContaining("not a git repo"),
  });
});

test("a long history is classified in parallel and keeps its order, and a second turn resets the state", async () => {
  const subjects = Array.from({ length: 60 }, (_, index) => `Add ${index}`);
  const { notes, answer, thread } = await requestNotes(createRepository(...subjects));
  expect(notes.match(/Add \d+/g)).toEqual(subjects.toReversed());
  await answer(true);
  expect((await (await thread.send("again")).settled()).text).toMatch(/60 changes[\s\S]*already says this/);
});

test("Markdown, HTML and control characters in a commit message are escaped", async () => {
  const { notes } = await requestNotes(createRepository("# <img src=x> [a](b) `$(id)` \x1b[31m\u202e!"));
  expect(notes).toContain("- \\# \\<img src=x\\> \\[a\\](b) \\`$(id)\\`  \\[31m !\n");
});

test("an existing file is replaced only if approved and unchanged since the approval request", async () => {
  const root = createRepository("Add one");
  writeFileSync(getNotesPath(root), "mine");
  const denied = await requestNotes(root);
  expect(denied.tools).toMatchObject([{ title: "Replace RELEASE_NOTES.md?", content: [{ oldText: "mine" }] }]);
  expect((await denied.answer(false)).text).toContain("Nothing was written");

  const stale = await requestNotes(root);
  writeFileSync(getNotesPath(root), "mine, edited");
  expect((await stale.answer(true)).text).toContain("has changed since I asked");
  expect(readFileSync(getNotesPath(root), "utf8")).toBe("mine, edited");

  const approved = await requestNotes(root);
  await approved.answer(true);
  expect(readFileSync(getNotesPath(root), "utf8")).toBe(approved.text);
});

test("a replaced file keeps its line endings and its byte order mark", async () => {
  const root = createRepository("Add one");
  writeFileSync(getNotesPath(root), "\ufeffold\r\n");
  const { text, answer } = await requestNotes(root);
  await answer(true);
  expect(readFileSync(getNotesPath(root), "utf8")).toBe(`\ufeff${text.replaceAll("\n", "\r\n")}`);
  expect((await requestNotes(root)).text).toContain("already says this");
});

test("the approval names the target of a symbolic link", async () => {
  const root = createRepository("Add one");
  writeFileSync(join(root, "CHANGELOG.md"), "mine");
  symlinkSync("CHANGELOG.md", getNotesPath(root));
  expect((await requestNotes(root)).questions[0]?.prompt).toBe(
    "Replace CHANGELOG.md, to which RELEASE_NOTES.md links?",
  );
});

test("neither a client's cwd nor a symbolic link gives access outside the root", async () => {
  const root = createRepository("Add ours");
  const outside = createRepository("Add theirs");
  const paused = await requestNotes(root, "notes", outside);
  expect(paused.text).toContain("Add ours");
  symlinkSync(getNotesPath(outside), getNotesPath(root));
  expect((await paused.answer(true)).failure?.code).toBe("not_allowed");
  expect(existsSync(getNotesPath(outside))).toBe(false);
});

test("a root that is a subdirectory of a repository lists only its own commits", async () => {
  const repositoryRoot = createRepository("Add a secret");
  mkdirSync(join(repositoryRoot, "public"));
  writeFileSync(join(repositoryRoot, "public/a"), "");
  runGit(repositoryRoot, "add", ".");
  runGit(repositoryRoot, "commit", "--quiet", "-m", "Add a page");
  expect((await requestNotes(join(repositoryRoot, "public"))).notes).toBe(
    "# Release notes\n\n1 change.\n\n## Features\n\n- Add a page\n",
  );
});
