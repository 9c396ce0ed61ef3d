import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { GraphportError } from "../../core/errors.ts";
import { defaultLogger } from "../../core/logger.ts";
import { isWildcard, parseHost } from "./address.ts";
import { DualProtocolServer, type ServerOptions } from "./dual-protocol-server.ts";
import { Guard } from "./guard.ts";
import { createHandler, type HandlerOptions } from "./handler.ts";
import type { Route } from "./router.ts";

export interface ListenOptions extends HandlerOptions, ServerOptions {
  /** Default: 127.0.0.1. A non-loopback host requires `authenticate` or `allowAnonymous`. */
  readonly host?: string;
  /** Default: 0, which selects a free port. */
  readonly port?: number;
}

export interface Listener {
  /** The server's URL for local clients, without a trailing slash. Its host is never a wildcard address. */
  readonly url: string;
  readonly port: number;
  /** Stops listening, closes the routes, and waits up to `timeouts.closeMs` for the requests in flight. */
  close(): Promise<void>;
}

/** Serves `routes` behind the guard, over HTTP/1.1 and HTTP/2 on one port. */
export async function listen(routes: readonly Route[], options: ListenOptions = {}): Promise<Listener> {
  const { host = "127.0.0.1", port = 0, logger = defaultLogger } = options;
  const hostUrl = parseHost(host.trim());
  if (hostUrl === undefined || hostUrl.port !== "") {
    throw new GraphportError(
      "invalid_input",
      `host must be a host name or an IP address without a port, not ${JSON.stringify(host)}.`,
    );
  }
  if (!Number.isInteger(port) || port < 0 || port > 65535) {
    throw new GraphportError("invalid_input", `port must be an integer from 0 to 65535, not ${port}.`);
  }
  const { hostname } = hostUrl;
  const handler = createHandler(routes, new Guard(options, hostname), options);
  const server = new DualProtocolServer(handler, options);
  const { http1Server } = server;
  try {
    http1Server.listen({ port, host: hostname.replace(/^\[|\]$/g, ""), backlog: 4096 });
    await once(http1Server, "listening");
  } catch (error) {
    throw toBindError(error as NodeJS.ErrnoException, hostname, port);
  }
  // A failed accept, such as for EMFILE, must not be an uncaught exception.
  http1Server.on("error", (err) => logger.error({ err }, "Could not accept a connection"));
  const boundPort = (http1Server.address() as AddressInfo).port;
  let closePromise: Promise<void> | undefined;
  return {
    url: `${options.tls ? "https" : "http"}://${isWildcard(hostname) ? "127.0.0.1" : hostname}:${boundPort}`,
    port: boundPort,
    close() {
      closePromise ??= server.close();
      return closePromise;
    },
  };
}

function toBindError({ code }: NodeJS.ErrnoException, host: string, port: number): GraphportError {
  switch (code) {
    case "EADDRINUSE":
      return new GraphportError("unavailable", `Port ${port} on ${host} is in use. Choose another port.`);
    case "EACCES":
      return new GraphportError("not_allowed", `No permission to listen on port ${port}. Choose another port.`);
    default:
      return new GraphportError(
        "unavailable",
        `Cannot listen on ${host} (${code}). Use an address of a local network interface.`,
      );
  }
}
