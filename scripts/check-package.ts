// Installs the package outside the checkout, as a user would, and smoke-tests it there.
// Usage: npm run check:package -- [pack] [git]
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const checkoutDirectory = resolve(".");
const manifest = JSON.parse(readFileSync("package.json", "utf8"));

/** Each function returns the arguments for `npm install`. */
const INSTALL_SOURCES: Record<string, (directory: string) => string[]> = {
  pack(directory) {
    runCommand(checkoutDirectory, "npm", "pack", "--silent", "--pack-destination", directory);
    return ["--ignore-scripts", join(directory, `${manifest.name}-${manifest.version}.tgz`)];
  },
  // Installs the last commit, which the `prepare` script of graphport itself must build.
  git: () => [
    `git+${pathToFileURL(checkoutDirectory)}#${runCommand(checkoutDirectory, "git", "rev-parse", "HEAD").trim()}`,
  ],
};

function runCommand(cwd: string, command: string, ...args: string[]): string {
  try {
    return execFileSync(command, args, { cwd, encoding: "utf8", stdio: "pipe" });
  } catch (error) {
    throw new Error(`${(error as Error).message}\n${(error as { stdout: string }).stdout}`);
  }
}

/** Checks that no optional peer or development dependency was installed. */
function checkDependencies(directory: string): void {
  const optionalPeers = Object.keys(manifest.peerDependenciesMeta);
  const unexpectedPackages = [...optionalPeers, "typescript", "vitest", "react", "@a2a-js/sdk"];
  assert.deepEqual(
    unexpectedPackages.filter((name) => existsSync(join(directory, "node_modules", name))),
    [],
  );
}

async function checkServe(directory: string): Promise<void> {
  const bin = join(directory, "node_modules/.bin/graphport");
  const server = spawn(bin, ["serve", "--port", "0"], { cwd: directory, stdio: ["ignore", "pipe", "inherit"] });
  try {
    const [banner] = await once(server.stdout, "data", { signal: AbortSignal.timeout(60_000) });
    const url = /http:\S+/.exec(String(banner))?.[0];
    const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "hello" }] };
    const request = {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ message }),
    };
    assert.match(await (await fetch(`${url}/message:send`, request)).text(), /TASK_STATE_COMPLETED.*Hello/);
    assert.match(await (await fetch(`${url}/ui/`)).text(), /<script/);
  } finally {
    server.kill();
  }
}

/** Type-checks agent.ts and the declarations of every entry point except the one that needs LangGraph.js. */
function checkTypes(directory: string): void {
  const entries = Object.keys(manifest.exports).filter(
    (entry) => entry !== "./package.json" && entry !== "./langgraph",
  );
  const imports = entries.map((entry, index) => `export * as entry${index} from "${join(manifest.name, entry)}";\n`);
  writeFileSync(join(directory, "entries.ts"), imports.join(""));
  runCommand(
    directory,
    "npm",
    "install",
    "--ignore-scripts",
    "--save-dev",
    `@types/node@${process.versions.node.split(".")[0]}`,
  );
  const options = ["--noEmit", "--strict", "--module", "nodenext", "--types", "node"];
  runCommand(directory, join(checkoutDirectory, "node_modules/.bin/tsc"), ...options, "agent.ts", "entries.ts");
}

const selectedSources = process.argv.slice(2);
for (const [name, getInstallArguments] of Object.entries(INSTALL_SOURCES)) {
  if (selectedSources.length > 0 && !selectedSources.includes(name)) continue;
  const directory = mkdtempSync(join(tmpdir(), "graphport-package-"));
  writeFileSync(join(directory, "package.json"), JSON.stringify({ private: true, type: "module" }));
  runCommand(directory, "npm", "install", ...getInstallArguments(directory));
  checkDependencies(directory);
  runCommand(directory, "npx", "--no", "graphport", "init");
  assert.match(runCommand(directory, "npx", "--no", "graphport", "chat", "hello"), /^Hello/);
  await checkServe(directory);
  checkTypes(directory);
  rmSync(directory, { recursive: true });
  console.log(`The package works when installed from ${name}, on Node.js ${process.versions.node}.`);
}
