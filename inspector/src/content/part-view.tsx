import type { ReactNode } from "react";
import type { FilePart } from "../../../src/core/content.ts";
import type { ToolContent } from "../../../src/core/output.ts";
import { DiffView } from "./diff-view.tsx";
import { JsonTree } from "./json-tree.tsx";
import { Markdown, SafeLink } from "./markdown.tsx";

interface PartViewProps {
  readonly part: ToolContent;
  /** Renders text verbatim unless it starts with a code fence. For file contents and command output. */
  readonly isPreformatted?: boolean;
}

export function PartView({ part, isPreformatted }: PartViewProps): ReactNode {
  switch (part.type) {
    case "text":
      return isPreformatted && !part.text.startsWith("```") ? <pre>{part.text}</pre> : <Markdown text={part.text} />;
    case "data":
      return <JsonTree value={part.data} />;
    case "diff":
      return <DiffView path={part.path} oldText={part.oldText} newText={part.newText} />;
    case "terminal":
      return <p className="muted">The output was sent to a terminal in the editor.</p>;
    case "file":
      return <FileView file={part} />;
  }
}

function FileView({ file }: { readonly file: FilePart }): ReactNode {
  const { url, base64, text, mediaType = "", name = url ?? "file" } = file;
  if (base64 !== undefined && /^image\/[\w+.-]+$/.test(mediaType)) {
    return <img className="image-part" src={`data:${mediaType};base64,${base64}`} alt={name} />;
  }
  return (
    <div>
      {base64 === undefined ? (
        <SafeLink url={url ?? ""}>{name}</SafeLink>
      ) : (
        <a href={`data:application/octet-stream;base64,${base64}`} download={name}>
          {name}
        </a>
      )}
      {text !== undefined && <pre>{text}</pre>}
    </div>
  );
}
