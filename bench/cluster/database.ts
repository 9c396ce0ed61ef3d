import { readdirSync, readFileSync } from "node:fs";
import { findPostgresBinDirectory, startPostgres } from "../../test/support/postgres-server.ts";
import type { ResourceUsage } from "../harness/sandbox.ts";

/** Linux reports process times in clock ticks of 1/100 s (USER_HZ). */
const CLOCK_TICK_MS = 10;

export const canMeasureDatabase: boolean = process.platform === "linux" && findPostgresBinDirectory() !== undefined;

export interface Database {
  readonly url: string;
  /** Reports no memory, because most of it is shared between the server's processes. */
  getUsage(): Promise<ResourceUsage>;
}

/** Runs `callback` with a new PostgreSQL server. The server has the default settings, so it syncs each commit. */
export async function withDatabase<T>(callback: (database: Database) => Promise<T>): Promise<T> {
  const server = await startPostgres();
  try {
    const getUsage = async (): Promise<ResourceUsage> => ({
      cpuMs: getProcessTreeCpuMs(server.pid()),
      peakMemoryMb: 0,
    });
    return await callback({ url: server.url, getUsage });
  } finally {
    await server.remove();
  }
}

/** Returns the CPU time of `rootPid` and its children, including those that have exited. See proc_pid_stat(5). */
function getProcessTreeCpuMs(rootPid: number): number {
  let tickCount = 0;
  for (const pid of readdirSync("/proc").map(Number).filter(Number.isInteger)) {
    // The fields after the command name: index 1 is ppid, and 11 to 14 are utime, stime, cutime and cstime.
    const fields = readProcessStat(pid).split(") ")[1]?.split(" ").map(Number) ?? [];
    if (pid !== rootPid && fields[1] !== rootPid) continue;
    for (const ticks of fields.slice(11, 15)) tickCount += ticks;
  }
  return tickCount * CLOCK_TICK_MS;
}

function readProcessStat(pid: number): string {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8");
  } catch {
    // The process exited after /proc was listed.
    return "";
  }
}
