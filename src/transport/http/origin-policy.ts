import { isIPv4 } from "node:net";
import { GraphportError } from "../../core/errors.ts";
import { isLoopback, isWildcard, parseHost, parseUrlOption, trimTrailingSlashes } from "./address.ts";

export interface OriginPolicyOptions {
  /** Allowed Host headers besides loopback ones: `name` for any port, `name:port`, or `*` for all. */
  readonly allowHosts?: readonly string[];
  /** Allowed cross-origin callers, such as `https://app.example`, or `*` for all. */
  readonly allowOrigins?: readonly string[];
  /** The URL at which clients reach the server, including its path. Its host and its origin are allowed. */
  readonly publicUrl?: string;
}

/** The rule by which an Origin header is allowed. */
export type OriginMatch = "same-origin" | "listed" | "wildcard";

/** The allowlists for the Host header, which prevents DNS rebinding, and for the Origin header. */
export class OriginPolicy {
  /** Without a trailing slash. */
  readonly publicUrl: string | undefined;
  readonly publicPath: string = "";
  readonly #allowedHosts: Set<string>;
  readonly #allowedOrigins: Set<string>;
  /** If true, any IP address is an allowed Host. DNS rebinding requires a host name. */
  readonly #isWildcardBind: boolean;
  /** Caches the latest allowed Host, since most requests repeat it. */
  #lastAllowedHost: string | undefined;

  constructor({ allowHosts = [], allowOrigins = [], publicUrl }: OriginPolicyOptions, bindHost: string | undefined) {
    this.#allowedHosts = new Set(trimEntries(allowHosts).map(normalizeHostEntry));
    this.#allowedOrigins = new Set(trimEntries(allowOrigins).map(normalizeOriginEntry));
    if (bindHost !== undefined) this.#allowedHosts.add(bindHost);
    this.#isWildcardBind = bindHost !== undefined && isWildcard(bindHost);
    if (publicUrl === undefined) return;
    const url = parseUrlOption(publicUrl, "publicUrl");
    if (isWildcard(url.hostname) || url.search !== "" || url.hash !== "") {
      throw new GraphportError("invalid_input", "publicUrl must not have a wildcard address, a query or a fragment.");
    }
    this.publicPath = trimTrailingSlashes(url.pathname);
    this.publicUrl = url.origin + this.publicPath;
    this.#allowedHosts.add(url.hostname);
    this.#allowedOrigins.add(url.origin);
  }

  get hasWildcard(): boolean {
    return this.#allowedHosts.has("*") || this.#allowedOrigins.has("*");
  }

  /** Whether a host other than a loopback one is allowed. */
  get hasPublicHost(): boolean {
    return this.#allowedHosts.values().some((entry) => !isLoopback(parseHost(entry)?.hostname ?? ""));
  }

  isHostAllowed(host: string): boolean {
    if (host === this.#lastAllowedHost) return true;
    const url = parseHost(host);
    if (url === undefined) return false;
    const hostname = url.hostname.replace(/\.$/, "");
    const isAllowed =
      isLoopback(hostname) ||
      [hostname, `${hostname}:${url.port || 80}`, "*"].some((entry) => this.#allowedHosts.has(entry)) ||
      (url.port === "" && this.#allowedHosts.has(`${hostname}:443`)) ||
      (this.#isWildcardBind && (isIPv4(hostname) || hostname.startsWith("[")));
    if (isAllowed) this.#lastAllowedHost = host;
    return isAllowed;
  }

  /** Returns the rule that allows `origin` in a request to `host`, or `undefined` if none does. */
  matchOrigin(origin: string, host: string, isTls: boolean): OriginMatch | undefined {
    if (this.#allowedOrigins.has(origin)) return "listed";
    // A reverse proxy may have terminated TLS, so an https origin also matches a cleartext request.
    const authority = host.toLowerCase();
    if (origin === `https://${authority}` || (!isTls && origin === `http://${authority}`)) return "same-origin";
    return this.#allowedOrigins.has("*") ? "wildcard" : undefined;
  }
}

/** Trims each entry and removes the empty ones. A single string from untyped code counts as one entry. */
function trimEntries(entries: readonly string[]): string[] {
  return [entries]
    .flat()
    .map((entry) => entry.trim())
    .filter((entry) => entry !== "");
}

function normalizeHostEntry(entry: string): string {
  if (entry === "*") return entry;
  const host = trimTrailingSlashes(entry.replace(/^https?:\/\//i, ""));
  const url = parseHost(host);
  if (url === undefined || host.includes("*")) {
    throw new GraphportError(
      "invalid_input",
      `An entry of allowHosts must be a host name such as agent.example, not ${JSON.stringify(entry)}.`,
    );
  }
  const hostname = url.hostname.replace(/\.$/, "");
  const hasPort = /^(\[.*\]|[^:]*):\d+$/.test(host);
  return hasPort ? `${hostname}:${url.port || 80}` : hostname;
}

function normalizeOriginEntry(entry: string): string {
  if (entry === "*") return entry;
  const url = URL.parse(entry);
  if (url === null || url.host === "" || url.host.includes("*") || trimTrailingSlashes(url.pathname) !== "") {
    throw new GraphportError(
      "invalid_input",
      `An entry of allowOrigins must be an origin such as https://app.example, not ${JSON.stringify(entry)}.`,
    );
  }
  // Not `url.origin`, which is "null" for the URL schemes of browser extensions and editors.
  return `${url.protocol}//${url.host}`;
}
