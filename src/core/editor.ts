import type { Json, JsonObject } from "../util/json.ts";
import { GraphportError } from "./errors.ts";

export interface TerminalCommand {
  readonly command: string;
  readonly args?: readonly string[];
  readonly cwd?: string;
  readonly env?: Readonly<Record<string, string>>;
  /** The editor keeps only the last this many bytes of output. */
  readonly maxOutputBytes?: number;
}

export interface TerminalExit {
  readonly code: number | null;
  readonly signal: string | null;
}

/** A command that runs in the editor. Release it when done. */
export interface Terminal {
  /** Put `{ type: "terminal", id }` on a tool card to show the output live. */
  readonly id: string;
  output(): Promise<{ readonly text: string; readonly truncated: boolean; readonly exit?: TerminalExit }>;
  wait(): Promise<TerminalExit>;
  kill(): Promise<void>;
  release(): Promise<void>;
}

/** The user's editor. A call that it has no capability for rejects with `unsupported`. */
export interface Editor {
  readonly can: { readonly read: boolean; readonly write: boolean; readonly terminal: boolean };
  readTextFile(path: string, range?: { readonly line?: number; readonly limit?: number }): Promise<string>;
  writeTextFile(path: string, text: string): Promise<void>;
  terminal(command: TerminalCommand): Promise<Terminal>;
  /** Calls an extension method, whose name starts with an underscore. */
  request(method: string, params?: JsonObject, options?: { readonly timeoutMs?: number }): Promise<Json>;
}

function rejectUnsupported(): Promise<never> {
  return Promise.reject(new GraphportError("unsupported", "No editor is connected."));
}

export const DISCONNECTED_EDITOR: Editor = {
  can: { read: false, write: false, terminal: false },
  readTextFile: rejectUnsupported,
  writeTextFile: rejectUnsupported,
  terminal: rejectUnsupported,
  request: rejectUnsupported,
};

/** Resolves the editor on each call, because a node may hold `ctx.editor` while the user reconnects with another. */
export function createDelegatingEditor(getEditor: () => Editor): Editor {
  return {
    get can() {
      return getEditor().can;
    },
    readTextFile: (path, range) => getEditor().readTextFile(path, range),
    writeTextFile: (path, text) => getEditor().writeTextFile(path, text),
    terminal: (command) => getEditor().terminal(command),
    request: (method, params, options) => getEditor().request(method, params, options),
  };
}
