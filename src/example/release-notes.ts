import { stat } from "node:fs/promises";
import { join, relative } from "node:path";
import { agent, type Context, END, GraphportError, graph, reducer, route, START, value } from "../index.ts";
import { resolveInRoots } from "../tools/roots.ts";
import { openFile, readFileIfExists, type WorkspaceFile } from "../tools/workspace.ts";
import { type Commit, readHistory } from "./history.ts";
import { type Change, classifyCommit, renderNotes } from "./notes.ts";

const NOTES_FILE_NAME = "RELEASE_NOTES.md";
const BATCH_SIZE = 50;
const SINCE_REVISION = /\bsince\s+(?!(?:the|our|my|last)\s)["'`]?(\w(?:[\w./~^@+-]*[\w^~])?)/i;

const flow = graph({
  directory: value(""),
  since: value(""),
  // The history's truncation notice.
  gap: value(""),
  commits: value<readonly Commit[]>([]),
  // An update of `null` resets the list, so that a thread's next turn starts empty.
  changes: reducer<readonly Change[], readonly Change[] | null>([], (current, update) =>
    update ? [...current, ...update] : [],
  ),
  notes: value(""),
})
  .nodes({
    async read(_state, ctx) {
      ctx.progress("Reading the git history");
      const directory = await resolveWorkingDirectory(ctx);
      const history = await readHistory(directory, SINCE_REVISION.exec(ctx.input.text)?.[1]);
      if (typeof history === "string") {
        ctx.say(history);
        return { commits: [] };
      }
      const { since = "", commits, truncationNotice } = history;
      return { directory, since, commits, gap: truncationNotice, changes: null };
    },

    classify: (_state, _ctx, batch: readonly Commit[]) => ({ changes: batch.map(classifyCommit) }),

    draft(state, ctx) {
      const sections = [...renderNotes(state.changes, state.since, state.gap)];
      for (const section of sections) ctx.say(section);
      return { notes: sections.join("") };
    },

    async publish({ directory, notes: draft }, ctx) {
      // Uses the editor's file system if it offers one. Otherwise each access checks the path against the roots.
      const file = await openFile(ctx, join(directory, NOTES_FILE_NAME));
      const { path } = file;
      const oldText = await ctx.step("look", () => readFileIfExists(file));
      const notes = matchFileFormat(oldText ?? "", draft);
      // A symbolic link may point to any file in the project, so the approval names the target.
      const displayName =
        file.canonicalPath === path
          ? NOTES_FILE_NAME
          : `${relative(directory, file.canonicalPath)}, to which ${NOTES_FILE_NAME} links`;
      if (oldText === notes) return ctx.say(`\n${NOTES_FILE_NAME} already says this.`);
      const isApproved = await ctx.approve("publish", {
        title: `${oldText === undefined ? "Write" : "Replace"} ${displayName}?`,
        kind: "edit",
        content: [{ type: "diff", path, oldText, newText: notes }],
        locations: [{ path }],
      });
      if (!isApproved) return ctx.say("\nNothing was written.");
      const isWritten = await ctx.step("write", () => replaceIfUnchanged(file, oldText, notes));
      ctx.tool("publish", { status: isWritten ? "completed" : "failed" });
      ctx.say(
        isWritten
          ? `\nWrote ${NOTES_FILE_NAME}.`
          : `\n${NOTES_FILE_NAME} has changed since I asked, so I left it as it is.`,
      );
    },
  })
  .edges({
    [START]: "read",
    read: route(["classify", END], ({ commits }, send) =>
      splitIntoBatches(commits).map((batch) => send("classify", batch)),
    ),
    classify: "draft",
    draft: "publish",
    publish: END,
  });

const description = `Drafts release notes from the git history, and writes ${NOTES_FILE_NAME} once you approve.`;

export default agent({
  name: "release-notes",
  title: "Release notes",
  version: "1.0.0",
  description,
  skills: [{ id: "draft", name: "Release notes", description, examples: ["Write the release notes"] }],
  graph: flow,
});

/** Falls back to the first root, because a remote editor's `cwd` may be outside the roots or not exist here. */
async function resolveWorkingDirectory(ctx: Context): Promise<string> {
  const cwd = await resolveInRoots(ctx, ".").catch(() => undefined);
  if (cwd !== undefined && (await stat(cwd).catch(() => undefined))?.isDirectory()) return cwd;
  if (ctx.roots[0] !== undefined) return ctx.roots[0];
  throw new GraphportError("not_allowed", "This session has no root directory.");
}

function splitIntoBatches<T>(items: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(items.length / BATCH_SIZE) }, (_, index) =>
    items.slice(index * BATCH_SIZE, (index + 1) * BATCH_SIZE),
  );
}

/** Gives `text` the line endings and byte order mark of `oldText`, so that the diff shows only real changes. */
function matchFileFormat(oldText: string, text: string): string {
  const byteOrderMark = oldText.startsWith("\ufeff") ? "\ufeff" : "";
  return byteOrderMark + (oldText.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text);
}

/** Writes only if the file still contains `expectedText`. Idempotent, because a crash can repeat the step. */
async function replaceIfUnchanged(
  file: WorkspaceFile,
  expectedText: string | undefined,
  notes: string,
): Promise<boolean> {
  const currentText = await readFileIfExists(file);
  if (currentText !== expectedText) return currentText === notes;
  await file.write(notes);
  return true;
}
