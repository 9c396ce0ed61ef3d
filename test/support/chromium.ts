import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

const EXECUTABLE_NAMES = ["chromium", "chromium-browser", "google-chrome"];

/** Returns TEST_CHROMIUM if it is set, else the first Chromium executable on the PATH, else `undefined`. */
export function findChromiumPath() {
  const candidatePaths = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((directory) => EXECUTABLE_NAMES.map((name) => join(directory, name)));
  return process.env.TEST_CHROMIUM ?? candidatePaths.find((path) => existsSync(path));
}
