import { randomUUID } from "node:crypto";
import { GraphportError } from "../../../core/errors.ts";
import type { Runtime } from "../../../runtime/index.ts";
import type { RequestContext, UpgradeContext } from "../../../transport/http/index.ts";
import { waitWithTimeout } from "../../../util/timers.ts";
import { AcpClient } from "../client.ts";
import { Connection } from "../connection.ts";
import type { ConnectionConfig } from "../connection-config.ts";
import { buildAgentCapabilities } from "../handshake.ts";
import { validateLimits } from "../options.ts";
import { type AcpRouteOptions, type AcpTimeouts, resolveAcpTimeouts } from "./options.ts";
import { resolveSessionRoots } from "./roots.ts";
import type { SseChannel } from "./sse-channel.ts";

const DEFAULT_MAX_CONNECTIONS = 1024;
const DEFAULT_MAX_STREAMS = 1024;
const MAX_CHECK_INTERVAL_MS = 1000;

/** How long `closeConnection` waits for the responses of cancelled turns before it disconnects. */
const CLOSE_TIMEOUT_MS = 1000;

/** The server side of one remote connection, over WebSocket or Streamable HTTP. */
export interface ServerTransport {
  readonly id: string;
  readonly connection: Connection;
  /** Whether the client appears to have disconnected. It may still reconnect. */
  readonly isDisconnected?: boolean;
  /** `elapsedMs` is the timer's nominal interval, so that a pause of this process does not time out its clients. */
  checkTimeouts(elapsedMs: number): void;
  /** Closes the transport's sockets and streams. */
  disconnect(): void;
}

/** A new connection that is within the limits. Its transport calls `createConnection` once. */
export interface AcceptedConnection {
  readonly id: string;
  createConnection(transportConfig: Pick<ConnectionConfig, "getWriter" | "rejectsUnknownSessions">): Connection;
}

interface PrincipalConnections {
  /** By connection id. */
  readonly transports: Map<string, ServerTransport>;
  /** The session channels that have an open stream, least recently used first. */
  readonly sessionChannels: Set<SseChannel>;
}

/** Tracks the open connections of one route, limits them per principal, and checks their timeouts with one timer. */
export class ConnectionManager {
  readonly timeouts: AcpTimeouts;
  readonly #runtime: Runtime;
  readonly #options: AcpRouteOptions;
  readonly #connectionsByPrincipal = new Map<string, PrincipalConnections>();
  /** Dropped connections whose turns are still in their grace period. */
  readonly #drainingConnections = new Set<Connection>();
  #checkTimer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(runtime: Runtime, options: AcpRouteOptions) {
    validateLimits(options, ["eofGraceMs", "maxPrompts", "maxConnections", "maxStreams"]);
    this.timeouts = resolveAcpTimeouts(options.timeouts);
    this.#runtime = runtime;
    this.#options = options;
  }

  get maxStreams(): number {
    return this.#options.maxStreams ?? DEFAULT_MAX_STREAMS;
  }

  /** Returns `undefined` both for an unknown `connectionId` and for one of another principal. */
  findTransport(principal: string, connectionId: string): ServerTransport | undefined {
    return this.#connectionsByPrincipal.get(principal)?.transports.get(connectionId);
  }

  /** Returns the mutable set of session channels that count toward `maxStreams` for the connection's principal. */
  getPrincipalChannels(connection: Connection): Set<SseChannel> {
    return this.#connectionsByPrincipal.get(connection.config.principal)?.sessionChannels ?? new Set();
  }

  /** Resolves the options of a new connection. Throws a retryable error at `maxConnections` or after `close`. */
  acceptConnection({ principal, headers, maxPayloadBytes }: RequestContext | UpgradeContext): AcceptedConnection {
    const { maxConnections = DEFAULT_MAX_CONNECTIONS, allowClientMcp = false, perConnection } = this.#options;
    if (this.#isClosed) throw new GraphportError("unavailable", "The server is shutting down.");
    const connectionCount = this.#connectionsByPrincipal.get(principal)?.transports.size ?? 0;
    if (connectionCount >= maxConnections) {
      throw new GraphportError(
        "overloaded",
        `The limit of ${maxConnections} open connections per principal (maxConnections) is reached.`,
      );
    }
    const id = randomUUID();
    const overrides = perConnection?.({ principal, connectionId: id, headers });
    const runtime = overrides?.runtime ?? this.#runtime;
    const options = overrides ? { ...this.#options, ...overrides } : this.#options;
    const capabilities = buildAgentCapabilities(runtime.agent, allowClientMcp && options.connectMcp !== undefined);
    return {
      id,
      createConnection: (transportConfig) =>
        new Connection({
          runtime,
          options,
          principal,
          capabilities: { ...capabilities, ...options.capabilities },
          client: options.client ?? new AcpClient(),
          maxPayloadBytes,
          allowClientMcp,
          resolveRoots: (directories) => resolveSessionRoots(runtime.root, directories),
          endStaleConnection: (sessionId) => this.#reclaimSession(principal, sessionId),
          ...transportConfig,
        }),
    };
  }

  addTransport(transport: ServerTransport): void {
    const { transports } = this.#connectionsByPrincipal.getOrInsertComputed(
      transport.connection.config.principal,
      () => ({ transports: new Map(), sessionChannels: new Set() }),
    );
    transports.set(transport.id, transport);
    this.#checkTimer ??= this.#startCheckTimer();
  }

  /** Ends a connection whose client has disconnected or stopped reading. Its turns continue for `eofGraceMs`. */
  dropConnection(transport: ServerTransport): void {
    const wasRegistered = this.#removeTransport(transport);
    if (!wasRegistered) return;
    const { connection } = transport;
    transport.disconnect();
    this.#drainingConnections.add(connection);
    void connection.end().then(() => this.#drainingConnections.delete(connection));
  }

  /** Ends a connection for a DELETE or a shutdown. Its turns are released immediately. */
  async closeConnection(transport: ServerTransport): Promise<void> {
    this.#removeTransport(transport);
    await waitWithTimeout(CLOSE_TIMEOUT_MS, transport.connection.end(0));
    transport.disconnect();
  }

  /** Closes every connection, and waits for all of their turns to end. */
  async close(): Promise<void> {
    this.#isClosed = true;
    const transports = this.#listTransports();
    const connections = [...this.#drainingConnections, ...transports.map(({ connection }) => connection)];
    await Promise.all([
      ...transports.map((transport) => this.closeConnection(transport)),
      ...connections.map((connection) => connection.end(0)),
    ]);
  }

  /** Checks at least four times within the shortest timeout. */
  #startCheckTimer(): NodeJS.Timeout {
    const intervalMs = Math.min(MAX_CHECK_INTERVAL_MS, Math.min(...Object.values(this.timeouts)) / 4);
    return setInterval(() => {
      for (const transport of this.#listTransports()) transport.checkTimeouts(intervalMs);
    }, intervalMs).unref();
  }

  /** Drops a disconnected owner of `sessionId`. A crashed editor often restarts before `acpReconnectMs` elapses. */
  #reclaimSession(principal: string, sessionId: string): void {
    for (const transport of this.#connectionsByPrincipal.get(principal)?.transports.values() ?? []) {
      if (transport.isDisconnected && transport.connection.sessions.has(sessionId)) this.dropConnection(transport);
    }
  }

  #listTransports(): ServerTransport[] {
    return this.#connectionsByPrincipal
      .values()
      .flatMap(({ transports }) => transports.values())
      .toArray();
  }

  /** Returns false if `transport` was already removed. */
  #removeTransport({ id, connection }: ServerTransport): boolean {
    const { principal } = connection.config;
    const transports = this.#connectionsByPrincipal.get(principal)?.transports;
    if (!transports?.has(id)) return false;
    transports.delete(id);
    if (transports.size === 0) this.#connectionsByPrincipal.delete(principal);
    if (this.#connectionsByPrincipal.size === 0) {
      clearInterval(this.#checkTimer);
      this.#checkTimer = undefined;
    }
    return true;
  }
}
