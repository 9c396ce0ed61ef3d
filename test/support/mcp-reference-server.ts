import { createRequire } from "node:module";

/** The entry point of the MCP reference server, `server-everything`. */
export const MCP_REFERENCE_SERVER_PATH = createRequire(import.meta.url).resolve(
  "@modelcontextprotocol/server-everything/dist/index.js",
);

interface ReferenceServerOptions {
  readonly env?: Record<string, string>;
  /** Each start of the server appends its process id to this file. */
  readonly pidFile?: string;
}

/** Returns the MCP server configuration that runs the reference server on stdio. */
export function buildMcpReferenceServerConfig({ env = {}, pidFile = "/dev/null" }: ReferenceServerOptions = {}) {
  const args = ["-c", 'echo $$ >> "$0"; exec "$@"', pidFile, process.execPath, MCP_REFERENCE_SERVER_PATH, "stdio"];
  return { name: "everything", command: "/bin/sh", args, env };
}
