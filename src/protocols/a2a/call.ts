import type { RequestContext } from "../../transport/http/index.ts";
import type { Operation, VersionCodec } from "./codecs/version-codec.ts";
import type { A2AError } from "./errors.ts";

/** A request that a binding (JSON-RPC or REST) has parsed, with the binding's response encoding. */
export interface Call {
  readonly context: RequestContext;
  readonly codec: VersionCodec;
  readonly operation: Operation;
  /** Not validated yet. */
  readonly params: unknown;
  /** The envelope text before the JSON of a result or an event. */
  readonly resultPrefix: string;
  /** The envelope text after it. */
  readonly resultSuffix: string;
  serializeError(error: A2AError): string;
  /** Sends a non-streaming response with status 200. */
  sendResponse(body: string): void;
}

export function serializeResult({ resultPrefix, resultSuffix }: Call, result: object | null): string {
  return resultPrefix + JSON.stringify(result) + resultSuffix;
}

/** Responds with an SSE stream whose only event is `data`. */
export function sendSingleEvent(context: RequestContext, data: string): void {
  const stream = context.openEventStream();
  stream.send(data);
  stream.end();
}
