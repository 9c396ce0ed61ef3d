import type { Runtime } from "../../runtime/index.ts";
import {
  createGuardedHandler,
  type Handler,
  type HandlerOptions,
  type Listener,
  type ListenOptions,
  listen,
} from "../../transport/http/index.ts";
import type { A2AOptions } from "./options.ts";
import { createA2ARoute } from "./route.ts";

export { type RemoteAgentOptions, remoteAgent } from "../../remote/remote-agent.ts";
export type { A2AOptions } from "./options.ts";

/** Starts an HTTP server that serves only A2A. Closing the server does not close `runtime`. */
export function serveA2A(runtime: Runtime, options: A2AOptions & ListenOptions = {}): Promise<Listener> {
  return listen([createA2ARoute(runtime, options)], { logger: runtime.logger, ...options });
}

/** Returns an A2A request handler, including the guard, to mount in an existing Node.js server. */
export function a2aHandler(runtime: Runtime, options: A2AOptions & HandlerOptions = {}): Handler {
  return createGuardedHandler([createA2ARoute(runtime, options)], { logger: runtime.logger, ...options });
}
