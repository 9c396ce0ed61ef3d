import { onTestFinished } from "vitest";
import { serveA2A } from "../../src/protocols/a2a/index.ts";
import { createA2ARpcClient } from "../support/a2a-wire.ts";
import { openRuntime } from "../support/runtime.ts";
import commandAgent from "./command-agent.ts";

/** Starts an A2A server on a free port. `options` go to both the runtime and the server. `rpc` is a 1.0 client. */
export async function startA2AServer(agent = commandAgent, options = {}) {
  const runtime = await openRuntime(agent, options);
  const server = await serveA2A(runtime, options);
  onTestFinished(async () => {
    await Promise.all([runtime.close({ graceMs: 0 }), server.close()]);
  });
  return { runtime, server, url: server.url, rpc: createA2ARpcClient(server.url) };
}

/** The `configuration` of a non-blocking send. */
export const NON_BLOCKING = { returnImmediately: true };

/** Returns the text that the command agent emits for `stream <count>`, such as "0 1 2 ". */
export const buildStreamedText = (count) => Array.from({ length: count }, (_, index) => `${index} `).join("");

/** Returns the next `events` up to and including the first that matches `predicate`. Leaves the iterator open. */
export async function readUntil(events, predicate) {
  const received = [];
  for (let next = await events.next(); !next.done; next = await events.next()) {
    received.push(next.value);
    if (predicate(next.value)) return received;
  }
  throw new Error(`The stream ended before an event matched ${predicate}. Received: ${JSON.stringify(received)}`);
}
