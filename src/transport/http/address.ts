import { isIPv4, isIPv6 } from "node:net";
import { GraphportError } from "../../core/errors.ts";

const IPV4_MAPPED_PREFIX = "::ffff:";

/** Whether `host` is `localhost` or a loopback address. An IPv6 address may be in brackets. */
export function isLoopback(host: string): boolean {
  if (host === "localhost" || host === "::1" || host === "[::1]") return true;
  const address = host.startsWith(IPV4_MAPPED_PREFIX) ? host.slice(IPV4_MAPPED_PREFIX.length) : host;
  return address.startsWith("127.") && isIPv4(address);
}

/** Whether a URL's `hostname` is the wildcard address, which a server can bind but a client cannot connect to. */
export function isWildcard(hostname: string): boolean {
  return hostname === "0.0.0.0" || hostname === "[::]";
}

/** Parses `name` or `name:port`, as in a Host header. The returned URL has the host in its canonical form. */
export function parseHost(host: string): URL | undefined {
  const authority = isIPv6(host) ? `[${host}]` : host;
  if (!/^[^\s/\\?#@%]+$/.test(authority)) return undefined;
  return URL.parse(`http://${authority}`) ?? undefined;
}

/** Parses the option `optionName` as an HTTP URL. The error omits `value`, which may contain a password. */
export function parseUrlOption(value: string, optionName: string): URL {
  const url = URL.parse(value.trim());
  if (url !== null && /^https?:$/.test(url.protocol) && url.username === "" && url.password === "") return url;
  throw new GraphportError("invalid_input", `${optionName} must be an http:// or https:// URL without credentials.`);
}

/** The root path becomes the empty string. A loop, because `/\/+$/` takes quadratic time on a run of slashes. */
export function trimTrailingSlashes(path: string): string {
  let end = path.length;
  while (path[end - 1] === "/") end--;
  return path.slice(0, end);
}
