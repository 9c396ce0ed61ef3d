import { cluster } from "../../cluster/index.ts";
import { GraphportError } from "../../core/errors.ts";
import { combineObservers } from "../../ops/combine-observers.ts";
import { createHealthRoute } from "../../ops/health.ts";
import { closeRuntimes, openRuntimes } from "../../server/runtimes.ts";
import { isLoopback, type ListenOptions, listen } from "../../transport/http/index.ts";
import { type AuthenticationFlags, createAuthenticator } from "../authentication.ts";
import { limitHeapGrowth } from "../heap.ts";
import { waitForStopSignal } from "../process.ts";
import { sanitizeForTerminal } from "../sanitize.ts";
import { formatAgentNames, type ServerFlags, setUpAgents } from "../setup.ts";
import { isPostgresUrl } from "../store-location.ts";

interface WorkerFlags extends ServerFlags, AuthenticationFlags {
  readonly host?: string;
  readonly port?: number;
}

export async function runWorker(modulePaths: readonly string[], flags: WorkerFlags): Promise<void> {
  const { store = "" } = flags;
  if (!isPostgresUrl(store)) {
    throw new GraphportError(
      "invalid_input",
      "A worker executes the tasks of a cluster. Set --store to a postgres:// URL.",
    );
  }
  const setup = await setUpAgents(modulePaths, flags);
  const stopped = waitForStopSignal();
  const metrics = flags.port === undefined ? undefined : new (await import("../../ops/metrics.ts")).Metrics();
  const observer = metrics ? combineObservers(metrics, setup.observer) : setup.observer;
  await using stack = new AsyncDisposableStack();
  const runtimes = stack.adopt(
    await openRuntimes(setup.agents, { ...setup, ...cluster(store), observer }),
    closeRuntimes,
  );
  const routes = metrics && [createHealthRoute(runtimes), metrics.createRoute(runtimes)];
  const listener = routes && (await listen(routes, { ...buildListenOptions(flags), logger: setup.logger }));
  await Promise.all(runtimes.map((runtime) => runtime.resume()));
  limitHeapGrowth();
  const monitoringNote = listener ? `, with probes and metrics at ${listener.url}` : "";
  console.log(sanitizeForTerminal(`Working for ${formatAgentNames(setup.agents)}${monitoringNote}`));
  await stopped;
  await closeRuntimes(runtimes, { graceMs: flags.shutdownGrace });
  await listener?.close();
}

/** Probes need no credentials, so a worker without an authenticator still listens on any host, and refuses all else. */
function buildListenOptions(flags: WorkerFlags): ListenOptions {
  const { host, port } = flags;
  const isLocal = host === undefined || isLoopback(host);
  return { host, port, authenticate: createAuthenticator(flags) ?? (isLocal ? undefined : () => undefined) };
}
