import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";

export interface PostgresServer {
  readonly url: string;
  pid(): number;
  start(): Promise<void>;
  /** `immediate` simulates a crash: the next start recovers from the write-ahead log. */
  stop(mode: "fast" | "immediate"): Promise<void>;
  /** Stops the server and deletes its data directory. */
  remove(): Promise<void>;
}

/** Debian installs the server binaries outside the PATH, in one subdirectory per major version. */
const DEBIAN_INSTALL_DIRECTORY = "/usr/lib/postgresql";

/** Returns the directory that contains `initdb` and `postgres`, or `undefined` if they are not installed. */
export function findPostgresBinDirectory(): string | undefined {
  const versions = existsSync(DEBIAN_INSTALL_DIRECTORY)
    ? readdirSync(DEBIAN_INSTALL_DIRECTORY).sort((a, b) => Number(b) - Number(a))
    : [];
  const directories = [
    ...(process.env.PATH ?? "").split(delimiter),
    ...versions.map((version) => join(DEBIAN_INSTALL_DIRECTORY, version, "bin")),
  ];
  return directories.find((directory) => ["initdb", "postgres"].every((name) => existsSync(join(directory, name))));
}

export async function findFreePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Starts a new server in a temporary directory, on a free loopback port. `settings` are `name=value` pairs. */
export async function startPostgres(settings: readonly string[] = []): Promise<PostgresServer> {
  const binDirectory = findPostgresBinDirectory();
  if (!binDirectory) throw new Error("Cannot find initdb and postgres. Install them: apt-get install postgresql");
  const directory = mkdtempSync(join(tmpdir(), "graphport-postgres-"));
  // PostgreSQL refuses to run as root.
  const getNobodyId = (flag: string): number => Number(execFileSync("id", [flag, "nobody"]));
  const user = process.getuid?.() === 0 ? { uid: getNobodyId("-u"), gid: getNobodyId("-g") } : undefined;
  if (user) chownSync(directory, user.uid, user.gid);
  const spawnOptions = { cwd: directory, env: { ...process.env, LC_ALL: "C" }, ...user };

  const port = await findFreePort();
  const password = randomUUID();
  writeFileSync(join(directory, "password"), password);
  const authFlags = ["--username=postgres", "--pwfile=password", "--auth=password"];
  await promisify(execFile)(
    join(binDirectory, "initdb"),
    ["data", ...authFlags, "--encoding=UTF8", "--locale=C", "--no-sync"],
    spawnOptions,
  );
  const allSettings = [`port=${port}`, "listen_addresses=127.0.0.1", "unix_socket_directories=", ...settings];
  let child: ChildProcess;
  const killChild = () => child.kill("SIGQUIT");
  const server: PostgresServer = {
    url: `postgres://postgres:${password}@127.0.0.1:${port}/postgres`,
    pid: () => child.pid as number,
    // Runs as a child process instead of a daemon, so that it exits when the test run is interrupted.
    start: () =>
      new Promise((resolve, reject) => {
        const args = ["-D", "data", ...allSettings.flatMap((setting) => ["-c", setting])];
        child = spawn(join(binDirectory, "postgres"), args, { ...spawnOptions, stdio: ["ignore", "ignore", "pipe"] });
        process.on("exit", killChild);
        let log = "";
        child.stderr?.on("data", (data) => {
          log = log.slice(-2000) + data;
          if (log.includes("ready to accept connections")) resolve();
        });
        child.on("exit", () => {
          process.off("exit", killChild);
          reject(new Error(`PostgreSQL did not start: ${log}`));
        });
      }),
    async stop(mode) {
      const isSignalSent = child.kill(mode === "fast" ? "SIGINT" : "SIGQUIT");
      if (isSignalSent) await once(child, "exit");
    },
    async remove() {
      await server.stop("immediate");
      rmSync(directory, { recursive: true, force: true });
    },
  };
  await server.start();
  return server;
}
