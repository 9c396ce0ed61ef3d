import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { GraphportError } from "../index.ts";

const MAX_COMMIT_COUNT = 5000;
const MAX_GIT_OUTPUT_BYTES = 64 * 2 ** 20;
const LOG_FORMAT_ARGS = ["-z", "--format=%h %s", "--encoding=UTF-8", "--no-show-signature"];

export interface Commit {
  readonly hash: string;
  readonly subject: string;
  /** Whether the commit message has a BREAKING CHANGE footer. */
  readonly breaking: boolean;
}

export interface History {
  /** The tag or commit after which the history starts. Absent if it starts at the first commit. */
  readonly since?: string;
  /** Newest first, without merge commits. */
  readonly commits: readonly Commit[];
  /** A sentence that explains why older commits are missing, or "" if none is. */
  readonly truncationNotice: string;
}

/**
 * Reads the commits in `directory` after the revision `since` (default: the last release). If there are none, resolves
 * to a sentence that explains why.
 */
export async function readHistory(directory: string, since?: string): Promise<History | string> {
  const pathPrefix = await tryRunGit(directory, ["rev-parse", "--show-prefix"]);
  if (pathPrefix === undefined) return `${directory} is not a git repository that I can read, so it has no history.`;
  if (!(await resolveCommit(directory, "HEAD"))) return "This repository has no commits yet.";
  // Searching from the parent commit means that, if HEAD is already tagged, the notes describe that release.
  const baseRevision = since ?? (await tryRunGit(directory, ["describe", "--tags", "--abbrev=0", "HEAD^"]));
  const baseHash = baseRevision && (await resolveCommit(directory, baseRevision));
  if (baseRevision && !baseHash) return `This repository has no tag or commit named "${baseRevision}".`;

  // In a subdirectory the log is limited to it, because the rest of the repository may be outside the session's roots.
  const commits = await listCommits(directory, baseHash ? `${baseHash}..HEAD` : "HEAD", pathPrefix ? ["."] : []);
  if (commits.length === 0) {
    return baseRevision ? `Nothing has changed here since ${baseRevision}.` : "Nothing here has a commit yet.";
  }
  let truncationNotice = "";
  if (commits.length > MAX_COMMIT_COUNT) {
    truncationNotice = "Older ones are left out.";
  } else if (!baseHash && (await tryRunGit(directory, ["rev-parse", "--is-shallow-repository"])) === "true") {
    truncationNotice = "The clone is shallow, so older ones are missing.";
  }
  return { since: baseRevision, commits: commits.slice(0, MAX_COMMIT_COUNT), truncationNotice };
}

/** Lists up to `MAX_COMMIT_COUNT + 1` commits, so that the caller can detect truncation. */
async function listCommits(directory: string, range: string, paths: readonly string[]): Promise<Commit[]> {
  const selectionArgs = ["--no-merges", `--max-count=${MAX_COMMIT_COUNT + 1}`, range, "--", ...paths];
  const readLog = async (...filterArgs: string[]): Promise<string[]> =>
    (await runGit(directory, ["log", ...LOG_FORMAT_ARGS, ...filterArgs, ...selectionArgs])).split("\0").filter(Boolean);
  const breakingEntries = new Set(await readLog("--grep=^BREAKING[ -]CHANGE: "));
  return (await readLog()).map((entry) => {
    const [hash = ""] = entry.split(" ", 1);
    return { hash, subject: entry.slice(hash.length + 1), breaking: breakingEntries.has(entry) };
  });
}

function resolveCommit(directory: string, revision: string): Promise<string | undefined> {
  return tryRunGit(directory, ["rev-parse", "--verify", "--quiet", "--end-of-options", `${revision}^{commit}`]);
}

/** Resolves to `undefined` if git exits with a nonzero code. */
function tryRunGit(directory: string, args: readonly string[]): Promise<string | undefined> {
  return runGit(directory, args).catch((error) => {
    // `code` is the exit code, or a string such as "ENOENT" if git did not start.
    if (typeof error.code === "number") return undefined;
    throw new GraphportError("unsupported", "This agent needs git, which could not be started.", { cause: error });
  });
}

/** Uses no shell, and passes a minimal environment: no secrets, and no variable such as GIT_DIR. */
async function runGit(directory: string, args: readonly string[]): Promise<string> {
  const { PATH, HOME, XDG_CONFIG_HOME } = process.env;
  const env = { PATH, HOME, XDG_CONFIG_HOME };
  const options = { cwd: directory, env, maxBuffer: MAX_GIT_OUTPUT_BYTES, windowsHide: true };
  return (await promisify(execFile)("git", args, options)).stdout.trim();
}
