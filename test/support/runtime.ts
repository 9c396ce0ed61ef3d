import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import {
  type Agent,
  type AgentFunction,
  agent,
  memoryStore,
  Runtime,
  type RuntimeOptions,
  sqliteStore,
} from "../../src/index.ts";

/** Creates a directory that is removed when the test finishes. */
export function createTempDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "graphport-test-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export const storeFactories = {
  memory: () => memoryStore(),
  sqlite: () => sqliteStore(join(createTempDirectory(), "state.db")),
};

/** Creates a logger that appends each entry to `lines`. Debug entries are recorded only if `debug` is true. */
export function createRecordingLogger({ debug = false } = {}) {
  const lines: { level: string; fields: Record<string, unknown>; message: string }[] = [];
  const createLogMethod = (level: string) => (fields: Record<string, unknown>, message: string) => {
    lines.push({ level, fields, message });
  };
  return {
    lines,
    debug: debug ? createLogMethod("debug") : () => {},
    info: createLogMethod("info"),
    warn: createLogMethod("warn"),
    error: createLogMethod("error"),
  };
}

/** Opens a runtime, on a memory store by default, and closes it when the test finishes. */
export async function openRuntime(agentOrFunction: Agent | AgentFunction, options: Partial<RuntimeOptions> = {}) {
  const testAgent =
    typeof agentOrFunction === "function" ? agent({ name: "test", run: agentOrFunction }) : agentOrFunction;
  const runtime = await Runtime.open(testAgent, { store: memoryStore(), logger: createRecordingLogger(), ...options });
  onTestFinished(() => runtime.close({ graceMs: 0 }));
  return runtime;
}

export const waitForever = () => new Promise<never>(() => {});

/** Creates a promise that resolves when the test calls its `release` method. */
export function createGate<T = void>() {
  const { promise, resolve } = Promise.withResolvers<T>();
  return Object.assign(promise, { release: resolve });
}
