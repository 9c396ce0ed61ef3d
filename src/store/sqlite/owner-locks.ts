import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { isBusyError } from "./errors.ts";

/** A newer lock file may belong to a process that has created it but not yet locked it. */
const MIN_STALE_FILE_AGE_MS = 60_000;

/**
 * Detects dead owners. Each connection holds an exclusive lock on a file named after its owner id. The operating system
 * releases the lock exactly when the process exits, so there is no lease to expire and no reused process id.
 */
export class OwnerLocks implements Disposable {
  /** This connection's owner id. */
  readonly ownerId: string = randomBytes(6).toString("hex");
  readonly #directory: string;
  readonly #lockFile: DatabaseSync;

  constructor(directory: string) {
    this.#directory = directory;
    mkdirSync(directory, { recursive: true, mode: 0o700 });
    this.#removeStaleFiles();
    this.#lockFile = new DatabaseSync(join(directory, this.ownerId));
    this.#lockFile.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
  }

  /** Also removes the lock file if the owner is dead. */
  isOwnerAlive(ownerId: string): boolean {
    if (ownerId === this.ownerId) return true;
    const path = join(this.#directory, ownerId);
    if (isFileLocked(path)) return true;
    rmSync(path, { force: true });
    return false;
  }

  [Symbol.dispose](): void {
    this.#lockFile.close();
    rmSync(join(this.#directory, this.ownerId), { force: true });
  }

  #removeStaleFiles(): void {
    for (const fileName of readdirSync(this.#directory)) {
      const path = join(this.#directory, fileName);
      const modifiedAt = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
      if (modifiedAt < Date.now() - MIN_STALE_FILE_AGE_MS && !isFileLocked(path)) rmSync(path, { force: true });
    }
  }
}

function isFileLocked(path: string): boolean {
  try {
    using lockFile = new DatabaseSync(path, { readOnly: true });
    // Any read needs a shared lock.
    lockFile.exec("PRAGMA schema_version");
    return false;
  } catch (error) {
    if (isBusyError(error)) return true;
    if (existsSync(path)) throw error;
    return false;
  }
}
