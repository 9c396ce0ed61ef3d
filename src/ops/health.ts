import { setTimeout as sleep } from "node:timers/promises";
import type { Runtime } from "../runtime/index.ts";
import type { Route } from "../transport/http/index.ts";

/** Just under one second, the default timeout of a Kubernetes probe. */
const READINESS_TIMEOUT_MS = 900;

/** Serves the liveness probe `/healthz` and the readiness probe `/readyz`, which needs every runtime to be ready. */
export function createHealthRoute(runtimes: readonly Runtime[]): Route {
  const checkReadiness = createReadinessCheck(runtimes);
  return {
    matchPath: (path) => (path === "/healthz" || path === "/readyz" ? "probe" : undefined),
    async handleRequest(context) {
      const { method, path } = context;
      if (method !== "GET" && method !== "HEAD") {
        return context.sendError(405, `${path} does not allow ${method}. Use GET.`, { allow: "GET, HEAD" });
      }
      const isOk = path === "/healthz" || (await checkReadiness());
      const body = JSON.stringify({ status: isOk ? "ok" : "unavailable" });
      context.sendResponse(isOk ? 200 : 503, body, { "cache-control": "no-store" });
    },
  };
}

/** Probes are unauthenticated, so concurrent checks share one store query per runtime. */
function createReadinessCheck(runtimes: readonly Runtime[]): () => Promise<boolean> {
  let pendingCheck: Promise<boolean> | undefined;
  return () => {
    pendingCheck ??= Promise.allSettled(runtimes.map((runtime) => runtime.assertReady()))
      .then((results) => results.every(({ status }) => status === "fulfilled"))
      .finally(() => {
        pendingCheck = undefined;
      });
    return Promise.race([pendingCheck, sleep(READINESS_TIMEOUT_MS, false, { ref: false })]);
  };
}
