/** Control characters other than newline and tab, and the bidirectional embeddings, overrides and isolates. */
const UNSAFE_CHARACTERS = /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

/** The first code point of Unicode's Control Pictures block, which has a symbol for each C0 control character. */
const CONTROL_PICTURES_START = 0x2400;

/**
 * Makes `text` safe to write to a terminal, even if an escape sequence spans two calls. Control characters become
 * visible symbols. Removing whole sequences instead could hide part of a command from the user who approves it.
 */
export function sanitizeForTerminal(text: string): string {
  return text.replace(UNSAFE_CHARACTERS, (character) => {
    if (character === "\r") return "";
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(CONTROL_PICTURES_START + code) : "\ufffd";
  });
}
