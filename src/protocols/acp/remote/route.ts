import type { Runtime } from "../../../runtime/index.ts";
import {
  createGuardedHandler,
  type Handler,
  type HandlerOptions,
  type Listener,
  type ListenOptions,
  listen,
  type Route,
} from "../../../transport/http/index.ts";
import { ConnectionManager } from "./connection-manager.ts";
import { handleHttpRequest } from "./http-endpoint.ts";
import type { AcpRouteOptions } from "./options.ts";

/** Creates the route that serves ACP over Streamable HTTP and WebSocket at `options.path`. */
export function createAcpRoute(runtime: Runtime, options: AcpRouteOptions = {}): Route {
  const manager = new ConnectionManager(runtime, options);
  const endpointPath = `/${(options.path ?? "acp").split("/").filter(Boolean).join("/")}`;
  /** Imported at the first upgrade, so that `ws` is not loaded at startup. */
  let webSocketModule: Promise<typeof import("./websocket-server-transport.ts")> | undefined;
  return {
    matchPath: (path) => (path === endpointPath ? "private" : undefined),
    handleRequest: (context) => handleHttpRequest(manager, context),
    async handleUpgrade(context) {
      webSocketModule ??= import("./websocket-server-transport.ts");
      const { acceptWebSocket } = await webSocketModule;
      acceptWebSocket(manager, context);
    },
    close: () => manager.close(),
  };
}

/** Creates a handler that serves remote ACP behind the guard, to be mounted in an existing HTTP server. */
export function acpHandler(runtime: Runtime, options: AcpRouteOptions & HandlerOptions = {}): Handler {
  return createGuardedHandler([createAcpRoute(runtime, options)], { logger: runtime.logger, ...options });
}

/** Starts an HTTP server that serves only remote ACP, behind the guard. */
export async function serveAcp(runtime: Runtime, options: AcpRouteOptions & ListenOptions = {}): Promise<Listener> {
  return listen([createAcpRoute(runtime, options)], { logger: runtime.logger, ...options });
}
