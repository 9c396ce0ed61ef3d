export interface CodeBlock {
  readonly page: string;
  /** The line number in the page at which the code starts. */
  readonly line: number;
  /** The path to write the block to, in a directory named after its page. */
  readonly file: string;
  /** The code, padded with empty lines so that its line numbers match those of the page. */
  readonly source: string;
  readonly isExecutable: boolean;
}

const FENCED_BLOCK = /^[ \t]*(`{3,})(\w*).*\n([\s\S]*?)^[ \t]*\1[ \t]*$/gm;

/**
 * Extracts the TypeScript blocks of a page. Each block is a complete module, and is executed if it imports node:assert.
 * If its first line is a comment such as `// agent.ts`, the page's other blocks can import it as "./agent.ts".
 */
export function extractCodeBlocks(page: string, markdown: string): CodeBlock[] {
  const text = markdown.replaceAll("\r\n", "\n");
  const blocks: CodeBlock[] = [];
  for (const { 2: language, 3: code = "", index } of text.matchAll(FENCED_BLOCK)) {
    if (language !== "ts" && language !== "typescript") continue;
    const line = text.slice(0, index).split("\n").length + 1;
    const name = /^\s*\/\/ ([\w.-]+\.ts)\n/.exec(code)?.[1];
    const isNameAvailable = name && !blocks.some(({ file }) => file === `${page}/${name}`);
    const file = `${page}/${isNameAvailable ? name : `line-${line}.ts`}`;
    blocks.push({
      page,
      line,
      file,
      source: "\n".repeat(line - 1) + code,
      isExecutable: code.includes('"node:assert'),
    });
  }
  return blocks;
}
