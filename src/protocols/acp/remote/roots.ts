import { realpath } from "node:fs/promises";
import { join, normalize, sep } from "node:path";

/**
 * Returns the roots of a remote session: those of the client's `directories` that are inside `root`, both lexically and
 * after resolving symlinks. The first directory is the session's `cwd`; if it is not inside, the result is `[root]`.
 * A path that is lexically outside `root` is never accessed.
 */
export function resolveSessionRoots(
  root: string,
  directories: readonly string[],
): readonly string[] | Promise<readonly string[]> {
  const [cwd = root] = directories;
  return isDescendant(cwd, root) ? resolveDescendants(root, directories) : [root];
}

async function resolveDescendants(root: string, directories: readonly string[]): Promise<readonly string[]> {
  const candidates = directories.filter((directory) => isDescendant(directory, root));
  const [realRoot = root, ...realPaths] = await Promise.all([root, ...candidates].map(tryRealpath));
  const descendants = realPaths.filter((path): path is string => path !== undefined && isDescendant(path, realRoot));
  const isCwdInside = descendants.length > 0 && descendants[0] === realPaths[0];
  return isCwdInside ? descendants : [root];
}

function tryRealpath(path: string): Promise<string | undefined> {
  return realpath(path).catch(() => undefined);
}

/** Whether `path` is lexically inside `directory`, and not `directory` itself. */
function isDescendant(path: string, directory: string): boolean {
  const prefix = join(directory, sep);
  const normalizedPath = normalize(path);
  return normalizedPath.length > prefix.length && normalizedPath.startsWith(prefix);
}
