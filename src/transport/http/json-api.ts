import { type ErrorCode, GraphportError } from "../../core/errors.ts";
import { type Json, MAX_JSON_DEPTH } from "../../util/json.ts";
import { exceedsDepth } from "../jsonrpc/nesting.ts";
import type { RequestContext } from "./request-context.ts";

/** The HTTP status of each client error. Other errors propagate to the handler, which responds with a 5xx. */
const CLIENT_ERROR_STATUSES: Partial<Record<ErrorCode, number>> = {
  invalid_input: 400,
  invalid_state: 400,
  not_found: 404,
  finished: 409,
  busy: 409,
  graph_changed: 409,
  limit_exceeded: 409,
};

/** Runs the handler of a plain JSON endpoint, and sends its client errors. `statuses` overrides their HTTP statuses. */
export async function handleApiRequest(
  context: RequestContext,
  handle: () => Promise<void>,
  statuses?: Partial<Record<ErrorCode, number>>,
): Promise<void> {
  try {
    await handle();
  } catch (error) {
    const status = error instanceof GraphportError && (statuses?.[error.code] ?? CLIENT_ERROR_STATUSES[error.code]);
    if (!status) throw error;
    context.sendError(status, error.message);
  }
}

export function sendJson(context: RequestContext, body: unknown, status = 200): void {
  context.sendResponse(status, JSON.stringify(body), { "cache-control": "no-store" });
}

/** Resolves to `null` for an empty body, and to `undefined` if an error response was sent or the client has disconnected. */
export async function readJsonBody(context: RequestContext): Promise<Json | undefined> {
  // `trim` also removes a byte order mark.
  const text = (await context.readText())?.trim();
  if (!text) return text === undefined ? undefined : null;
  if (exceedsDepth(text, MAX_JSON_DEPTH)) {
    throw new GraphportError("invalid_input", `The request body has more than ${MAX_JSON_DEPTH} levels of nesting.`);
  }
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new GraphportError("invalid_input", `The request body is not JSON: ${(error as Error).message}`);
  }
}

export function decodePathSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    throw new GraphportError("invalid_input", `The path segment "${segment}" is not percent-encoded UTF-8.`);
  }
}
