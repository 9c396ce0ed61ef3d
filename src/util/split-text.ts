/** Splits `text` into chunks of `maxLength` code units, or one more where that keeps a surrogate pair whole. */
export function splitText(text: string, maxLength: number): string[] {
  const chunks: string[] = [];
  let start = 0;
  while (start < text.length) {
    let end = start + maxLength;
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
    chunks.push(text.slice(start, end));
    start = end;
  }
  return chunks;
}
