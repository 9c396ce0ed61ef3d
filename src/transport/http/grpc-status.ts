// The status of a gRPC call, as https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md defines it.
import type { Http2ServerResponse } from "node:http2";
import { type HttpRequest, parseMediaType } from "./message.ts";

export const GRPC_MEDIA_TYPE = "application/grpc";

/** The values of google.rpc.Code that the server sends. */
export const GRPC_CODES = {
  OK: 0,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const;

export interface GrpcStatus {
  readonly code: number;
  readonly message: string;
  /** A serialized google.rpc.Status. */
  readonly details?: Buffer;
}

const CODES_BY_HTTP_STATUS: Readonly<Record<number, number>> = {
  401: GRPC_CODES.UNAUTHENTICATED,
  403: GRPC_CODES.PERMISSION_DENIED,
  404: GRPC_CODES.UNIMPLEMENTED,
  413: GRPC_CODES.RESOURCE_EXHAUSTED,
  503: GRPC_CODES.UNAVAILABLE,
};

/** Whether `request` is a gRPC call with Protocol Buffers messages. gRPC-Web is a different protocol. */
export function isGrpcRequest({ httpVersionMajor, method, headers }: HttpRequest): boolean {
  if (httpVersionMajor !== 2 || method !== "POST") return false;
  const type = parseMediaType(headers["content-type"]);
  return type === GRPC_MEDIA_TYPE || type === `${GRPC_MEDIA_TYPE}+proto`;
}

export function toGrpcStatus(httpStatus: number, message: string): GrpcStatus {
  return { code: CODES_BY_HTTP_STATUS[httpStatus] ?? GRPC_CODES.INTERNAL, message };
}

/** Ends `response` with the status in its trailers or, if it has sent nothing yet, in its headers ("Trailers-Only"). */
export function endWithGrpcStatus(response: Http2ServerResponse, { code, message, details }: GrpcStatus): void {
  const fields: Record<string, string> = { "grpc-status": String(code) };
  if (message !== "") fields["grpc-message"] = encodeURI(message.toWellFormed());
  if (details) fields["grpc-status-details-bin"] = details.toBase64({ omitPadding: true });
  if (response.headersSent) {
    response.addTrailers(fields);
  } else {
    response.setHeader("content-type", GRPC_MEDIA_TYPE);
    for (const [name, value] of Object.entries(fields)) response.setHeader(name, value);
  }
  response.end();
}
