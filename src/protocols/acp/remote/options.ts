import type { IncomingHttpHeaders } from "node:http";
import type { Runtime } from "../../../runtime/index.ts";
import { type AcpOptions, validateLimits } from "../options.ts";

/** The keys of the `timeouts` option that apply to remote ACP connections. */
export interface AcpTimeouts {
  /** Closes an HTTP connection that has had no connection stream and no POST for this long. Default: 5 s. */
  readonly acpReconnectMs: number;
  /** Ends an idle stream for a session that is not attached to the stream's connection. Default: 5 min. */
  readonly acpStreamIdleMs: number;
  /** Pings a WebSocket that is idle for this long, and terminates one that stops inside a frame. Default: 10 s. */
  readonly acpPingIntervalMs: number;
  /** Closes a connection whose ping has no pong, or whose full queue has no stream, for this long. Default: 30 s. */
  readonly acpStallMs: number;
}

/** Describes a new connection to the `perConnection` option. */
export interface ConnectionInfo {
  readonly principal: string;
  readonly connectionId: string;
  readonly headers: IncomingHttpHeaders;
}

export interface AcpRouteOptions extends AcpOptions {
  /** Default: /acp. */
  readonly path?: string;
  /** Lets clients supply MCP servers, and so start processes on the server. Default: false. */
  readonly allowClientMcp?: boolean;
  /** The maximum number of open connections per principal. One more gets HTTP 503. Default: 1,024. */
  readonly maxConnections?: number;
  /** The maximum number of session streams per principal. One more evicts an idle stream. Default: 1,024. */
  readonly maxStreams?: number;
  readonly timeouts?: Partial<AcpTimeouts>;
  /** @deprecated Use `timeouts`. Declared as `never`, so that passing it in a variable is a type error too. */
  readonly patience?: never;
  /** Called for each new connection. Its result overrides these options, or the runtime, for that connection. */
  readonly perConnection?: (info: ConnectionInfo) => (AcpOptions & { readonly runtime?: Runtime }) | undefined;
}

/** Validates the ACP keys of `timeouts` and applies their defaults. The HTTP listener's keys are omitted. */
export function resolveAcpTimeouts(timeouts: Partial<AcpTimeouts> = {}): AcpTimeouts {
  validateLimits(timeouts, ["acpReconnectMs", "acpStreamIdleMs", "acpPingIntervalMs", "acpStallMs"]);
  return {
    acpReconnectMs: timeouts.acpReconnectMs ?? 5000,
    acpStreamIdleMs: timeouts.acpStreamIdleMs ?? 300_000,
    acpPingIntervalMs: timeouts.acpPingIntervalMs ?? 10_000,
    acpStallMs: timeouts.acpStallMs ?? 30_000,
  };
}
