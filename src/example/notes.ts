import type { Commit } from "./history.ts";

/** A commit belongs to the first section whose pattern matches its subject. */
const SECTION_PATTERNS = {
  "Breaking changes": /^(\w+(\([^)]*\))?!:|breaking\b)/i,
  Documentation: /^(docs?|document(s|ed|ation)?|readme)\b/i,
  Maintenance: /^(chore|ci|build|style|tests?|refactor(s|ed)?|bump(s|ed)?|update dependencies)\b/i,
  Features: /^(feat(ure)?|add(s|ed)?|new|implement(s|ed)?|introduce[sd]?|support(s|ed)?|allow(s|ed)?)\b/i,
  Fixes: /^((bug|hot)?fix(es|ed)?|correct(s|ed)?|repair(s|ed)?|resolve[sd]?|prevent(s|ed)?|revert(s|ed)?)\b/i,
  Performance: /^(perf|optimi[sz]e[sd]?|speed up)\b/i,
} as const;

const DEFAULT_SECTION = "Other changes";
const SECTION_ORDER = [
  "Breaking changes",
  "Features",
  "Fixes",
  "Performance",
  DEFAULT_SECTION,
  "Documentation",
  "Maintenance",
] as const;

/** The type and scope of a conventional commit. */
const CONVENTIONAL_PREFIX =
  /^(?:feat|fix|perf|docs?|chore|ci|build|style|tests?|refactor|revert)(?:\(([^)]*)\))?!?:\s*/i;

export interface Change {
  readonly section: string;
  readonly text: string;
  readonly hash: string;
}

export function classifyCommit({ hash, subject, breaking }: Commit): Change {
  const [section = DEFAULT_SECTION] =
    Object.entries(SECTION_PATTERNS).find(([, pattern]) => pattern.test(subject)) ?? [];
  return {
    section: breaking ? "Breaking changes" : section,
    hash,
    text: subject.replace(CONVENTIONAL_PREFIX, (_, scope) => (scope ? `${scope}: ` : "")),
  };
}

/** Yields the release notes as Markdown, one section at a time. */
export function* renderNotes(changes: readonly Change[], since: string, truncationNotice: string): Generator<string> {
  const changeCount = `${changes.length} change${changes.length > 1 ? "s" : ""}`;
  const summary = since ? `${changeCount} since ${escapeMarkdown(since)}.` : `${changeCount}.`;
  yield `# Release notes\n\n${summary}${truncationNotice && ` ${truncationNotice}`}\n`;
  for (const section of SECTION_ORDER) {
    const sectionChanges = changes.filter((change) => change.section === section);
    const lines = sectionChanges.map(({ text, hash }) => `- ${escapeMarkdown(text) || "No message"} (${hash})\n`);
    if (lines.length > 0) yield `\n## ${section}\n\n${lines.join("")}`;
  }
}

/** Commit messages are untrusted, so they must not produce links, images, headings or HTML. */
function escapeMarkdown(text: string): string {
  return text
    .replace(/[\p{Cc}\p{Bidi_Control}]/gu, " ")
    .trim()
    .replace(/[\\`*_[\]<>&~]|^[#+-]|(?<=^\d{1,9})[.)](?= )/g, "\\$&");
}
