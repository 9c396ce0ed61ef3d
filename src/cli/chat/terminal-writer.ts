import type { WriteStream } from "node:tty";
import { styleText } from "node:util";
import { sanitizeForTerminal } from "../sanitize.ts";
import type { StyledLine, TextStyle } from "./format.ts";

const ERASE_LINE = "\r\x1b[2K";

/** Writes the reply to stdout and everything else to stderr, and sanitizes both. */
export class TerminalWriter {
  readonly #stdout: WriteStream;
  readonly #stderr: WriteStream = process.stderr;
  /** The kind of text on the terminal's current line, if that line has no newline yet. */
  #unterminatedLine: "reply" | "thought" | "status" | undefined;

  constructor(stdout: WriteStream) {
    this.#stdout = stdout;
    // Logs and the agent's console output also go to stderr, and must erase the status line first. A stream emits no
    // event before a write, so the method is wrapped.
    const write = this.#stderr.write.bind(this.#stderr) as (...args: unknown[]) => boolean;
    this.#stderr.write = (...args: unknown[]) => {
      if (this.#unterminatedLine === "status") this.endLine();
      return write(...args);
    };
  }

  /** Whether stdout is a terminal, as opposed to a pipe or a file. */
  get isTerminal(): boolean {
    return this.#stdout.isTTY === true;
  }

  /** Whether the current line is an unfinished line of the reply. */
  get isInReply(): boolean {
    return this.#unterminatedLine === "reply";
  }

  writeReply(text: string): void {
    if (text === "") return;
    if (this.#unterminatedLine !== "reply") this.endLine();
    this.#stdout.write(sanitizeForTerminal(text));
    this.#unterminatedLine = text.endsWith("\n") ? undefined : "reply";
  }

  writeThought(text: string): void {
    if (this.#unterminatedLine !== "thought") this.endLine();
    this.#stderr.write(this.applyStyle(text, "dim"));
    this.#unterminatedLine = text.endsWith("\n") ? undefined : "thought";
  }

  writeLine(text: string, style?: TextStyle): void {
    this.writeLines([{ text, style }]);
  }

  writeLines(lines: readonly StyledLine[]): void {
    this.endLine();
    this.#stderr.write(lines.map(({ text, style }) => `${this.applyStyle(text, style)}\n`).join(""));
  }

  /** Writes a temporary line that the next output erases. Does nothing in the middle of a reply or thought line. */
  writeStatus(text: string): void {
    if (!this.#stderr.isTTY || this.#unterminatedLine === "reply" || this.#unterminatedLine === "thought") return;
    this.endLine();
    // A character may be two columns wide, and a line that wraps cannot be erased.
    const maxLength = (this.#stderr.columns || 80) / 2 - 1;
    this.#stderr.write(this.applyStyle(text.replace(/\s+/g, " ").slice(0, maxLength), "dim"));
    this.#unterminatedLine = "status";
  }

  /** Terminates the current line, or erases it if it is a status line. */
  endLine(): void {
    const lineKind = this.#unterminatedLine;
    this.#unterminatedLine = undefined;
    if (lineKind === "reply") this.#stdout.write("\n");
    else if (lineKind === "thought") this.#stderr.write("\n");
    else if (lineKind === "status") this.#stderr.write(ERASE_LINE);
  }

  /** Sanitizes `text`, and styles it for stderr. */
  applyStyle(text: string, style: TextStyle | undefined): string {
    const sanitizedText = sanitizeForTerminal(text);
    return style ? styleText(style, sanitizedText, { stream: this.#stderr }) : sanitizedText;
  }
}
