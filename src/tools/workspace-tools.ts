import { runCommandTool } from "./command-tool.ts";
import { editFileTool, readFileTool, writeFileTool } from "./file-tools.ts";
import { listFilesTool, searchFilesTool } from "./search-tools.ts";
import type { Tool } from "./tool.ts";

type WorkspaceToolName = "read_file" | "list_files" | "search_files" | "edit_file" | "write_file" | "run_command";

/** Tools to read, search and edit a project, and to run commands in it. Writes and commands require approval. */
export const workspaceTools: Readonly<Record<WorkspaceToolName, Tool>> = {
  read_file: readFileTool,
  list_files: listFilesTool,
  search_files: searchFilesTool,
  edit_file: editFileTool,
  write_file: writeFileTool,
  run_command: runCommandTool,
};
