import { closeSync, createReadStream, createWriteStream, fstatSync, openSync } from "node:fs";
import { Socket } from "node:net";
import { devNull } from "node:os";
import type { Readable, Writable } from "node:stream";
import { isatty, ReadStream as TtyReadStream } from "node:tty";
import { GraphportError } from "../core/errors.ts";
import { redirectStdout } from "./process.ts";

const STDIN_FD = 0;
const STDOUT_FD = 1;
const STDERR_FD = 2;
const F_SETFD = 2;
const FD_CLOEXEC = 1;

const LIBC_FUNCTIONS = {
  dup: { arguments: ["i32"], return: "i32" },
  dup2: { arguments: ["i32", "i32"], return: "i32" },
  fcntl: { arguments: ["i32", "i32", "i32"], return: "i32" },
} as const;

export interface ProtocolStreams {
  readonly input: Readable;
  readonly output: Writable;
}

/**
 * Reserves the process's stdin and stdout for a protocol, by moving them to descriptors that no child inherits. For the
 * agent and its child processes, descriptor 0 is then the null device, and descriptor 1 is stderr.
 *
 * Call it before the agent is imported. The returned function opens the streams, which keeps the event loop alive.
 */
export function reserveStdio(): () => ProtocolStreams {
  const stdout = redirectStdout();
  // On Windows, the C runtime is linked into node.exe, which does not export these functions.
  const ffi = process.platform === "win32" ? undefined : loadFfi();
  if (!ffi) return () => ({ input: process.stdin, output: stdout });
  using libc = ffi.dlopen(null, LIBC_FUNCTIONS);
  const { dup, dup2, fcntl } = libc.functions;
  const replaceDescriptor = (fd: number, replacementFd: number): number => {
    const privateFd = dup(fd);
    if (privateFd < 0 || dup2(replacementFd, fd) < 0) {
      throw new GraphportError("failed", `Cannot duplicate file descriptor ${fd}.`);
    }
    // On Apple silicon a variadic argument is not passed, but there libuv closes a child's other descriptors anyway.
    fcntl(privateFd, F_SETFD, FD_CLOEXEC);
    return privateFd;
  };
  const nullFd = openSync(devNull, "r");
  const inputFd = replaceDescriptor(STDIN_FD, nullFd);
  closeSync(nullFd);
  const outputFd = replaceDescriptor(STDOUT_FD, STDERR_FD);
  return () => ({ input: openInput(inputFd), output: openOutput(outputFd) });
}

/** Loads `node:ffi` without printing its ExperimentalWarning. Returns `undefined` if this Node.js lacks it. */
function loadFfi(): typeof import("node:ffi") | undefined {
  const listeners = process.listeners("warning");
  // A warning is emitted in a `nextTick` callback, so only this one comes between these two.
  process.nextTick(() => process.removeAllListeners("warning"));
  const ffi = process.getBuiltinModule("node:ffi");
  process.nextTick(() => {
    for (const listener of listeners) process.on("warning", listener);
  });
  return ffi;
}

function openInput(fd: number): Readable {
  if (isPipeOrSocket(fd)) return new Socket({ fd, readable: true, writable: false });
  return isatty(fd) ? new TtyReadStream(fd) : createReadStream("", { fd });
}

function openOutput(fd: number): Writable {
  return isPipeOrSocket(fd) ? new Socket({ fd, readable: false, writable: true }) : createWriteStream("", { fd });
}

function isPipeOrSocket(fd: number): boolean {
  const stats = fstatSync(fd);
  return stats.isFIFO() || stats.isSocket();
}
