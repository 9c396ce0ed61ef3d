import { createContext, Script } from "node:vm";
import { GraphportError } from "../core/errors.ts";
import { removeLoneSurrogates } from "./truncate.ts";

const MAX_EXCERPT_CHARS = 300;
/** The timeout of one batch is `BASE_TIMEOUT_MS` plus 1 ms per `CHARS_PER_EXTRA_MS` characters of input. */
const BASE_TIMEOUT_MS = 1_000;
const CHARS_PER_EXTRA_MS = 10_000;

export interface TextFile {
  readonly name: string;
  readonly text: string;
}

/** Returns up to `maxMatches` matching lines of `files`, each formatted as `name:line: text`. */
export type LineMatcher = (files: readonly TextFile[], maxMatches: number) => string[];

/** `pattern` may backtrack exponentially, so matching runs inside a `vm.Script`, which a timeout can interrupt. */
export function createLineMatcher(pattern: string, flags: string): LineMatcher {
  const regExp = compilePattern(pattern, flags);
  const script = new Script("findMatches()");
  const context = createContext();
  return (files, maxMatches) => {
    context.findMatches = () => findMatches(regExp, files, maxMatches);
    const totalLength = files.reduce((sum, { text }) => sum + text.length, 0);
    const timeoutMs = BASE_TIMEOUT_MS + Math.ceil(totalLength / CHARS_PER_EXTRA_MS);
    try {
      return script.runInContext(context, { timeout: timeoutMs });
    } catch {
      throw new GraphportError("timeout", `Matching \`pattern\` timed out after ${timeoutMs} ms. Use a simpler one.`);
    }
  };
}

function findMatches(regExp: RegExp, files: readonly TextFile[], maxMatches: number): string[] {
  const matches: string[] = [];
  for (const { name, text } of files) {
    for (const [lineIndex, line] of text.split(/\r?\n/).entries()) {
      const matchIndex = line ? line.search(regExp) : -1;
      if (matchIndex < 0) continue;
      matches.push(`${name}:${lineIndex + 1}: ${extractExcerpt(line, matchIndex)}`);
      if (matches.length >= maxMatches) return matches;
    }
  }
  return matches;
}

/** Truncates a long `line` to the characters around `matchIndex`. */
function extractExcerpt(line: string, matchIndex: number): string {
  if (line.length <= MAX_EXCERPT_CHARS) return line;
  const start = Math.max(0, matchIndex - MAX_EXCERPT_CHARS / 3);
  const end = start + MAX_EXCERPT_CHARS;
  return removeLoneSurrogates(`${start > 0 ? "…" : ""}${line.slice(start, end)}${end < line.length ? "…" : ""}`);
}

function compilePattern(pattern: string, flags: string): RegExp {
  try {
    return new RegExp(pattern, flags);
  } catch (error) {
    throw new GraphportError("invalid_input", (error as SyntaxError).message);
  }
}
