import type { Readable } from "node:stream";

/** Calls `onLine` for each line of `stream`. `node:readline` would use more CPU time than the fastest server. */
export function readLines(stream: Readable, onLine: (line: string) => void): void {
  let partialLine = "";
  stream.setEncoding("utf8").on("data", (data: string) => {
    const lines = data.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() as string;
    for (const line of lines) onLine(line);
  });
}
