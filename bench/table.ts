import type { Row } from "./workload.ts";

export const formatNumber = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export function formatTarget(target: string, isMet: boolean): string {
  return `${target} ${isMet ? "met" : "MISSED"}`;
}

/** Formats a Markdown table whose columns are padded to align in a terminal. */
export function formatTable(rows: readonly Row[]): string {
  const headings = [...new Set(rows.flatMap(Object.keys))];
  const columns = headings.map((heading) => {
    const cells = rows.map((row) => formatCell(row[heading]));
    const width = Math.max(heading.length, ...cells.map((cell) => cell.length));
    return [heading, "-".repeat(width), ...cells].map((cell) => cell.padEnd(width));
  });
  const formatLine = (index: number): string => `| ${columns.map((column) => column[index]).join(" | ")} |`;
  return Array.from({ length: rows.length + 2 }, (_, index) => formatLine(index)).join("\n");
}

function formatCell(value: string | number = ""): string {
  return typeof value === "number" ? formatNumber(value) : value;
}
