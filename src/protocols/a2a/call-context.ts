import type { Roles } from "../../core/roles.ts";
import type { SecurityScheme } from "../../transport/http/index.ts";

/** Who calls an operation, and with which metadata. Every binding provides it. */
export interface CallContext {
  readonly principal: string;
  readonly roles: Roles;
  /** The URL at which the caller reaches the agent, without a trailing slash. */
  readonly baseUrl: string;
  /** If false, `baseUrl` comes from the request's Host header. */
  readonly hasPublicUrl: boolean;
  /** `undefined` if the server has no authenticator. */
  readonly scheme: SecurityScheme | undefined;
  /** The HTTP headers or the gRPC metadata, by lower-case name. */
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  /** Aborted if the call ends before its response does: the client disconnected, or its deadline passed. */
  readonly signal: AbortSignal;
  /** The approximate size at which a page of a listing ends. Default: 16 MiB. */
  readonly maxPageBytes?: number;
}

/** `name` must be in lower case. */
export function getHeader({ headers }: Pick<CallContext, "headers">, name: string): string | undefined {
  return headers[name]?.toString();
}
