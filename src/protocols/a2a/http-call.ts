import { type Call, serializeResult } from "./call.ts";
import { dispatchOperation } from "./dispatch.ts";
import { activateExtensions } from "./negotiation.ts";
import type { A2AService } from "./service.ts";
import { SseWriter } from "./sse-writer.ts";

/**
 * Answers a call of the JSON-RPC or REST binding, with JSON or with server-sent events. Rejects only before the
 * response has started, so the binding can still send an error response.
 */
export async function handleHttpCall(call: Call, service: A2AService): Promise<void> {
  const { context, codec, operation, params } = call;
  const extensionUris = activateExtensions(context, codec, service.extensions);
  const response = await dispatchOperation(service, { codec, operation, params, extensionUris }, context);
  if ("result" in response) call.sendResponse(serializeResult(call, response.result));
  else response.writeEvents((listener) => new SseWriter(call, listener));
}
