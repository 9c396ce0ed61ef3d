import type { RequestContext } from "../../transport/http/index.ts";
import {
  encodeError,
  encodeResultPrefix,
  type Id,
  INVALID_UTF8_MESSAGE,
  parseMessage,
  type RpcMessage,
  toSingleLine,
} from "../../transport/jsonrpc/index.ts";
import { type Call, sendSingleEvent } from "./call.ts";
import { v1Codec } from "./codecs/v1.ts";
import { isStreamingOperation, type VersionCodec } from "./codecs/version-codec.ts";
import { A2AError, toA2AError } from "./errors.ts";
import { handleHttpCall } from "./http-call.ts";
import { assertJsonContentType, CODECS, createVersionError, findCodec, getRequestedVersion } from "./negotiation.ts";
import type { A2AService } from "./service.ts";

/** The JSON-RPC binding. The request's `A2A-Version` selects the codec. */
export async function handleJsonRpcRequest(context: RequestContext, service: A2AService): Promise<void> {
  if (context.method !== "POST") {
    const message = `Method ${context.method} is not allowed on this A2A endpoint. POST a JSON-RPC request.`;
    return context.sendError(405, message, { allow: "POST" });
  }
  const body = await context.readText(INVALID_UTF8_MESSAGE);
  if (body === undefined) return;
  const message = typeof body === "string" ? parseMessage(body) : body;
  const id: Id = "id" in message ? (message.id ?? null) : null;
  const version = getRequestedVersion(context);
  const codec = findCodec(version);
  const operation = "method" in message ? codec?.operationsByMethod.get(message.method) : undefined;
  const serializeError = (error: A2AError): string => encodeError(id, (codec ?? v1Codec).encodeError(error));
  try {
    assertJsonContentType(context);
    if (!("method" in message) || id === null) throw createInvalidRequestError(message);
    if (!codec) throw createVersionError(version, CODECS);
    if (!operation) throw createMethodNotFoundError(message.method, codec);
    const call: Call = {
      context,
      codec,
      operation,
      params: message.params,
      resultPrefix: encodeResultPrefix(id),
      resultSuffix: "}",
      serializeError,
      sendResponse: (responseBody) => context.sendResponse(200, responseBody),
    };
    await handleHttpCall(call, service);
  } catch (thrown) {
    const error = toA2AError(thrown, service.runtime.logger);
    const errorBody = serializeError(error);
    // JSON-RPC errors use HTTP 200, except retryable ones: proxies and retry policies read only the HTTP status.
    if (error.isRetryable) context.sendResponse(error.httpStatus, errorBody, error.responseHeaders);
    else if (codec?.sendsErrorsAsEvents && isStreamingOperation(operation)) sendSingleEvent(context, errorBody);
    else context.sendResponse(200, errorBody);
  }
}

function createInvalidRequestError(message: RpcMessage): A2AError {
  if (message.kind === "invalid" || message.kind === "batch") return A2AError.fromRpcError(message.error);
  return new A2AError("INVALID_REQUEST", 'An A2A request must have a "method" and a non-null "id".');
}

function createMethodNotFoundError(method: string, codec: VersionCodec): A2AError {
  const matchingCodec = CODECS.find(({ operationsByMethod }) => operationsByMethod.has(method));
  const hint = matchingCodec ? ` To call it, send the header A2A-Version: ${matchingCodec.version}.` : "";
  return new A2AError("METHOD_NOT_FOUND", `A2A ${codec.version} has no method "${toSingleLine(method)}".${hint}`);
}
