import { BlockList, type IPVersion, isIP } from "node:net";
import { GraphportError } from "../../../core/errors.ts";

/** The ranges in IANA's special-purpose registry that are not globally reachable, and multicast. */
const NON_PUBLIC_IPV4_RANGES: readonly (readonly [network: string, prefixLength: number])[] = [
  ["0.0.0.0", 8],
  ["10.0.0.0", 8],
  ["100.64.0.0", 10],
  ["127.0.0.0", 8],
  // Azure's platform endpoint, which only its own virtual machines can reach.
  ["168.63.129.16", 32],
  ["169.254.0.0", 16],
  ["172.16.0.0", 12],
  ["192.0.0.0", 24],
  ["192.0.2.0", 24],
  ["192.88.99.0", 24],
  ["192.168.0.0", 16],
  ["198.18.0.0", 15],
  ["198.51.100.0", 24],
  ["203.0.113.0", 24],
  ["224.0.0.0", 3],
];

/** NAT64 embeds an IPv4 address after this 96-bit prefix (RFC 6052). */
const NAT64_PREFIX = "64:ff9b::";

/** Any other IPv6 address is not public, which includes the IPv4-mapped and IPv4-compatible forms. */
const globalIpv6Ranges = new BlockList();
globalIpv6Ranges.addSubnet("2000::", 3, "ipv6");
globalIpv6Ranges.addSubnet(NAT64_PREFIX, 96, "ipv6");

const nonPublicRanges = new BlockList();
for (const [network, prefixLength] of NON_PUBLIC_IPV4_RANGES) {
  nonPublicRanges.addSubnet(network, prefixLength, "ipv4");
  nonPublicRanges.addSubnet(NAT64_PREFIX + network, 96 + prefixLength, "ipv6");
}
// Protocol assignments including Teredo, 6to4, and the two documentation ranges.
nonPublicRanges.addSubnet("2001::", 23, "ipv6");
nonPublicRanges.addSubnet("2002::", 16, "ipv6");
nonPublicRanges.addSubnet("2001:db8::", 32, "ipv6");
nonPublicRanges.addSubnet("3fff::", 20, "ipv6");

const LOOPBACK_ADDRESSES = ["127.0.0.1", "::1"];

/** An entry of `allowPushHosts`. It has either `name` or `addresses`. */
interface AllowedHost {
  readonly name?: string;
  readonly addresses?: BlockList;
  /** If absent, every port is allowed. */
  readonly port?: number;
}

/** Decides which hosts push notifications may be sent to: public addresses, and the entries of `allowPushHosts`. */
export class TargetPolicy {
  readonly #allowedHosts: readonly AllowedHost[];

  constructor(allowPushHosts: readonly string[] = []) {
    this.#allowedHosts = allowPushHosts.map(parseAllowedHost);
  }

  /** Whether `url` may be allowed, judging by the URL alone. The addresses of a name still need `allowsAddress`. */
  allowsUrl(url: URL): boolean {
    const host = getHost(url);
    if (isIP(host)) return this.allowsAddress(url, host);
    // These names always resolve to a loopback address (RFC 6761).
    const isLocalhost = host === "localhost" || host.endsWith(".localhost");
    return !isLocalhost || LOOPBACK_ADDRESSES.some((address) => this.allowsAddress(url, address));
  }

  /** Whether a request for `url` may connect to the IP address `address`. */
  allowsAddress(url: URL, address: string): boolean {
    if (isPublicAddress(address)) return true;
    const urlPort = Number(url.port || (url.protocol === "https:" ? 443 : 80));
    return this.#allowedHosts.some(
      ({ name, addresses, port = urlPort }) =>
        port === urlPort && (name === getHost(url) || addresses?.check(address, getIpVersion(address))),
    );
  }
}

function isPublicAddress(address: string): boolean {
  const version = getIpVersion(address);
  if (!isIP(address) || nonPublicRanges.check(address, version)) return false;
  return version === "ipv4" || globalIpv6Ranges.check(address, version);
}

function getIpVersion(address: string): IPVersion {
  return isIP(address) === 4 ? "ipv4" : "ipv6";
}

/** `URL` has already converted every other spelling of an address, such as `0x7f.1`, to the canonical one. */
function getHost({ hostname }: URL): string {
  return hostname.replace(/^\[|\]$|\.$/g, "");
}

function parseAllowedHost(entry: string): AllowedHost {
  const text = entry.trim();
  const addresses = new BlockList();
  const [, network = "", prefixLength] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const maxPrefixLength = isIP(network) === 4 ? 32 : 128;
  if (isIP(network) && Number(prefixLength ?? 0) <= maxPrefixLength) {
    addresses.addSubnet(network, Number(prefixLength ?? maxPrefixLength), getIpVersion(network));
    return { addresses };
  }
  const [, hostText, portText] = /^(\[[^\]]+\]|[^\s:/\\@?#*]+)(?::(\d+))?$/.exec(text) ?? [];
  const url = hostText === undefined ? null : URL.parse(`http://${text}`);
  if (!url) {
    const expected = "a host name or an IP address, with an optional port, or a range such as 10.0.0.0/8";
    throw new GraphportError("invalid_input", `Invalid entry "${entry}" in allowPushHosts: expected ${expected}.`);
  }
  const host = getHost(url);
  const port = portText === undefined ? undefined : Number(portText);
  if (!isIP(host)) return { name: host, port };
  addresses.addAddress(host, getIpVersion(host));
  return { addresses, port };
}
