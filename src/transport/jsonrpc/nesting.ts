export const QUOTE = 0x22;
export const BACKSLASH = 0x5c;
/** Setting this bit maps `[` to `{` and `]` to `}`, so one comparison matches both. */
export const BRACE_BIT = 0x20;
export const OPEN_BRACE = 0x7b;
export const CLOSE_BRACE = 0x7d;

/** Whether the JSON `text` has more than `maxDepth` levels. Checked before parsing, which allocates every level. */
export function exceedsDepth(text: string, maxDepth: number): boolean {
  if (text.length <= 2 * maxDepth) return false;
  let depth = 0;
  for (let index = 0; index < text.length; index++) {
    const charCode = text.charCodeAt(index);
    if (charCode === QUOTE) {
      index = findClosingQuote(text, index);
    } else if ((charCode | BRACE_BIT) === CLOSE_BRACE) {
      depth--;
    } else if ((charCode | BRACE_BIT) === OPEN_BRACE) {
      depth++;
      if (depth > maxDepth) return true;
    }
  }
  return false;
}

/** Empties every nested object and array of the JSON `text`: `{"id":1,"a":[[2]]}` becomes `{"id":1,"a":[]}`. */
export function stripNestedContent(text: string): string {
  let result = "";
  let sliceStart = 0;
  let depth = 0;
  for (let index = 0; index < text.length; index++) {
    const charCode = text.charCodeAt(index);
    if (charCode === QUOTE) {
      index = findClosingQuote(text, index);
    } else if ((charCode | BRACE_BIT) === OPEN_BRACE) {
      depth++;
      if (depth === 2) result += text.slice(sliceStart, index + 1);
    } else if ((charCode | BRACE_BIT) === CLOSE_BRACE) {
      if (depth === 2) sliceStart = index;
      depth--;
    }
  }
  return depth < 2 ? result + text.slice(sliceStart) : result;
}

/** Returns the index of the quote that ends the string at `openingIndex`, or `text.length` if it is unterminated. */
function findClosingQuote(text: string, openingIndex: number): number {
  for (let index = text.indexOf('"', openingIndex + 1); index !== -1; index = text.indexOf('"', index + 1)) {
    let backslashCount = 0;
    while (text.charCodeAt(index - backslashCount - 1) === BACKSLASH) backslashCount++;
    if (backslashCount % 2 === 0) return index;
  }
  return text.length;
}
