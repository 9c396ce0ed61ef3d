import { LOCAL_PRINCIPAL } from "../../core/context.ts";
import { GraphportError } from "../../core/errors.ts";
import { isLoopback, parseHost } from "./address.ts";
import type { Caller } from "./authenticator.ts";
import type { HttpRequest } from "./message.ts";
import type { OriginPolicy } from "./origin-policy.ts";

export const AUTHENTICATOR_HINT =
  "Set GRAPHPORT_TOKENS=name:secret or the authenticate option. To serve callers without credentials, set allowAnonymous.";

const LOCAL_CALLER: Caller = { principal: LOCAL_PRINCIPAL, roles: "all" };
const ANONYMOUS_CALLER: Caller = { principal: LOCAL_PRINCIPAL, roles: [] };

interface AnonymousPolicyOptions {
  readonly originPolicy: OriginPolicy;
  readonly allowAnonymous: boolean;
  /** `undefined` for a handler that is mounted in the user's server. */
  readonly bindHost: string | undefined;
}

/** Decides whom a server without an authenticator serves, and whether the caller is the local user. */
export class AnonymousPolicy {
  readonly #allowAnonymous: boolean;
  /** A mounted handler must check the client's address: the bind address is unknown, and a Host can be forged. */
  readonly #isMounted: boolean;
  /** A proxy can send any Host header, so if a public host is allowed, no request is known to be local. */
  readonly #hasPublicHost: boolean;

  /** Throws if the options expose the server beyond this machine, unless `allowAnonymous` is set. */
  constructor({ originPolicy, allowAnonymous, bindHost }: AnonymousPolicyOptions) {
    this.#allowAnonymous = allowAnonymous;
    this.#isMounted = bindHost === undefined;
    this.#hasPublicHost = originPolicy.hasPublicHost;
    if (allowAnonymous) return;
    if (bindHost !== undefined && !isLoopback(bindHost)) {
      throw createExposureError(`Listening on ${bindHost}`, "anyone on the network");
    }
    if (originPolicy.publicUrl !== undefined) throw createExposureError("publicUrl", "anyone who reaches the proxy");
    if (originPolicy.hasWildcard) throw createExposureError('"*" in allowHosts or allowOrigins', "any web page");
  }

  /** Returns `undefined` if the request must be rejected, because it comes from another machine. */
  identifyCaller(request: HttpRequest): Caller | undefined {
    if (this.#allowAnonymous) return ANONYMOUS_CALLER;
    if ((this.#isMounted && !isLocalSocket(request)) || hasRemoteForwardedAddress(request)) return undefined;
    const { origin } = request.headers;
    const isFromPublicPage = origin !== undefined && !isLoopback(URL.parse(origin)?.hostname ?? "");
    return this.#hasPublicHost || isFromPublicPage ? ANONYMOUS_CALLER : LOCAL_CALLER;
  }
}

function createExposureError(setting: string, callers: string): GraphportError {
  const message = `${setting} without an authenticator would let ${callers} run the agent. ${AUTHENTICATOR_HINT}`;
  return new GraphportError("not_allowed", message);
}

/** Whether the request came from a loopback address or through a Unix socket. */
function isLocalSocket({ socket }: HttpRequest): boolean {
  if (socket.remoteAddress !== undefined) return isLoopback(socket.remoteAddress);
  // A Unix socket has no address at either end. A TCP socket that was reset also lacks a remote one.
  return !socket.destroyed && socket.localAddress === undefined;
}

/** Whether a proxy reports a non-loopback client. Every address counts, because a client can prepend false ones. */
function hasRemoteForwardedAddress({ headers }: HttpRequest): boolean {
  const { forwarded, "x-forwarded-for": forwardedFor, "x-real-ip": realIp } = headers;
  if (forwarded === undefined && forwardedFor === undefined && realIp === undefined) return false;
  const addresses = [
    // RFC 7239, section 5.2.
    ...(forwarded?.match(/(?<=\bfor=)[^;,]*/gi) ?? []),
    ...[forwardedFor ?? [], realIp ?? []].flat().flatMap((list) => list.split(",")),
  ].map((address) => address.replaceAll('"', "").trim());
  return addresses.some((address) => !isLoopback(address) && !isLoopback(parseHost(address)?.hostname ?? ""));
}
