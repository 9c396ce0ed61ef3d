import { memo, type ReactNode, useState } from "react";
import { formatCount } from "../ui/format.ts";
import { TruncatedList } from "../ui/truncated-list.tsx";

const MAX_STRING_PREVIEW_LENGTH = 300;

/** A branch starts expanded if it is within both of these limits. */
const MAX_AUTO_EXPAND_DEPTH = 1;
const MAX_AUTO_EXPAND_CHILD_COUNT = 8;

/** Whether `value` is a non-empty object or array. */
const isBranch = (value: unknown): value is object =>
  typeof value === "object" && value !== null && Object.keys(value).length > 0;

/** A collapsible view of a JSON value. Collapsed branches are not rendered, which keeps large values fast. */
export const JsonTree = memo(
  ({ value }: { readonly value: unknown }): ReactNode => (
    <div className="json-tree">
      {isBranch(value) ? <ChildNodes parent={value} depth={0} /> : <LeafValue value={value} />}
    </div>
  ),
);

function ChildNodes({ parent, depth }: { readonly parent: object; readonly depth: number }): ReactNode {
  return (
    <TruncatedList items={Object.entries(parent)} initialLimit={50}>
      {([name, value]) =>
        isBranch(value) ? (
          <BranchNode key={name} name={name} value={value} depth={depth} />
        ) : (
          <div key={name} className="leaf">
            <span>{name}:</span> <LeafValue value={value} />
          </div>
        )
      }
    </TruncatedList>
  );
}

interface BranchNodeProps {
  readonly name: string;
  readonly value: object;
  readonly depth: number;
}

function BranchNode({ name, value, depth }: BranchNodeProps): ReactNode {
  const childCount = Object.keys(value).length;
  const [isExpanded, setIsExpanded] = useState(
    depth <= MAX_AUTO_EXPAND_DEPTH && childCount <= MAX_AUTO_EXPAND_CHILD_COUNT,
  );
  return (
    <details open={isExpanded} onToggle={(event) => setIsExpanded(event.currentTarget.open)}>
      <summary>
        <span>{name}:</span>{" "}
        <span className="muted">{formatCount(childCount, Array.isArray(value) ? "item" : "field")}</span>
      </summary>
      <div className="children">{isExpanded && <ChildNodes parent={value} depth={depth + 1} />}</div>
    </details>
  );
}

function LeafValue({ value }: { readonly value: unknown }): ReactNode {
  const [isExpanded, setIsExpanded] = useState(false);
  if (typeof value !== "string") return <span className="literal">{JSON.stringify(value)}</span>;
  if (isExpanded || value.length <= MAX_STRING_PREVIEW_LENGTH) return <span className="string">"{value}"</span>;
  return (
    <span className="string">
      "{value.slice(0, MAX_STRING_PREVIEW_LENGTH)}…"{" "}
      <button type="button" className="link-button" onClick={() => setIsExpanded(true)}>
        Show all {formatCount(value.length, "character")}
      </button>
    </span>
  );
}
