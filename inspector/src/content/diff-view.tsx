import { structuredPatch } from "diff";
import { memo, type ReactNode } from "react";
import { TruncatedList } from "../ui/truncated-list.tsx";

interface DiffViewProps {
  readonly path: string;
  /** Undefined for a new file. */
  readonly oldText: string | undefined;
  readonly newText: string;
}

/** If computing the diff takes longer, every old line is shown as removed and every new line as added. */
const DIFF_TIMEOUT_MS = 200;

const LINE_CLASS_BY_SIGN: Readonly<Record<string, string>> = { "+": "added", "-": "removed", " ": "context" };

/** Returns the lines of a unified diff. Each starts with its sign, which is `@` for a hunk header. */
function buildDiffLines(oldText: string, newText: string): string[] {
  const patch = structuredPatch("", "", oldText, newText, "", "", { context: 3, timeout: DIFF_TIMEOUT_MS });
  if (!patch) {
    return [...oldText.split("\n").map((line) => `-${line}`), ...newText.split("\n").map((line) => `+${line}`)];
  }
  return patch.hunks.flatMap(({ newStart, lines }) => (newStart > 1 ? [`@Line ${newStart}`, ...lines] : lines));
}

export const DiffView = memo(({ path, oldText, newText }: DiffViewProps): ReactNode => {
  const lines = buildDiffLines(oldText ?? "", newText);
  const countLines = (sign: string): number => lines.filter((line) => line[0] === sign).length;
  return (
    <figure className="diff">
      <figcaption>
        <span className="monospace">{path}</span>
        {oldText === undefined && <span className="muted">new file</span>}
        <span className="added">+{countLines("+")}</span>
        <span className="removed">−{countLines("-")}</span>
      </figcaption>
      <div className="lines">
        <TruncatedList items={lines} initialLimit={400}>
          {(line, index) => (
            <div
              key={index}
              className={`line ${LINE_CLASS_BY_SIGN[line.charAt(0)] ?? "hunk-header"}`}
              data-sign={line[0]}
            >
              {line.slice(1)}
            </div>
          )}
        </TruncatedList>
      </div>
    </figure>
  );
});
