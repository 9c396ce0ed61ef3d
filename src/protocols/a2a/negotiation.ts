// Negotiation of the protocol version, the content type and extensions, shared by the bindings.
import { parseMediaType, type RequestContext } from "../../transport/http/index.ts";
import { toSingleLine } from "../../transport/jsonrpc/index.ts";
import { v1Codec } from "./codecs/v1.ts";
import { v03Codec } from "./codecs/v03.ts";
import type { VersionCodec } from "./codecs/version-codec.ts";
import { A2AError } from "./errors.ts";
import type { Extension } from "./options.ts";

export const A2A_MEDIA_TYPE = "application/a2a+json";
export const CODECS: readonly VersionCodec[] = [v1Codec, v03Codec];

/** Returns the `A2A-Version` header, else the query parameter of that name, else the empty string. */
export function getRequestedVersion(context: RequestContext): string {
  const header = context.getHeader("a2a-version");
  if (header) return header;
  for (const [name, value] of context.query) {
    if (name.toLowerCase() === "a2a-version") return value.trim();
  }
  return "";
}

/** Ignores the patch number of `version`. An empty `version` means 0.3, as the specification requires. */
export function findCodec(version: string): VersionCodec | undefined {
  if (version === v1Codec.version) return v1Codec;
  if (version === "") return v03Codec;
  const majorMinor = /^(\d+\.\d+)(\.\d+)?$/.exec(version)?.[1];
  return CODECS.find((codec) => codec.version === majorMinor);
}

export function createVersionError(version: string, supportedCodecs: readonly VersionCodec[]): A2AError {
  const supportedVersions = supportedCodecs.map((codec) => codec.version).join(" or ");
  const message = `Unsupported A2A-Version "${toSingleLine(version)}". Use ${supportedVersions}.`;
  return new A2AError("VERSION_NOT_SUPPORTED", message);
}

/** For a binding that exists only in 1.0, where a request without a version does not mean 0.3. */
export function assertVersion1(context: RequestContext): void {
  const version = getRequestedVersion(context);
  if (version !== "" && findCodec(version) !== v1Codec) throw createVersionError(version, [v1Codec]);
}

export function assertJsonContentType(context: RequestContext): void {
  const type = parseMediaType(context.getHeader("content-type"));
  if (type === "application/json" || type === A2A_MEDIA_TYPE) return;
  const message = `Unsupported Content-Type "${toSingleLine(type)}". Use application/json or ${A2A_MEDIA_TYPE}.`;
  throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", message, { httpStatus: 415 });
}

/**
 * Returns the URIs of the `extensions` that the request lists, and echoes them in a response header. Throws if the
 * request omits a required extension.
 */
export function activateExtensions(
  context: RequestContext,
  codec: VersionCodec,
  extensions: readonly Extension[],
): string[] {
  if (extensions.length === 0) return [];
  const headerValues = CODECS.map(({ extensionsHeader }) => context.getHeader(extensionsHeader));
  const requestedUris = new Set(headerValues.join().split(/[\s,]+/));
  const missing = extensions.find(({ uri, required }) => required && !requestedUris.has(uri));
  if (missing) {
    const message = `The extension ${missing.uri} is required. List it in the ${codec.extensionsHeader} header.`;
    throw new A2AError("EXTENSION_SUPPORT_REQUIRED", message);
  }
  const activeUris = extensions.map(({ uri }) => uri).filter((uri) => requestedUris.has(uri));
  if (activeUris.length > 0) context.response.setHeader(codec.extensionsHeader, activeUris.join(", "));
  return activeUris;
}
