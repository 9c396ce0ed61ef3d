import { GraphportError } from "../core/errors.ts";
import type { Runtime } from "../runtime/index.ts";
import {
  decodePathSegment,
  handleApiRequest,
  type RequestContext,
  type Route,
  readJsonBody,
  sendJson,
} from "../transport/http/index.ts";
import { isPlainObject, type Json } from "../util/json.ts";

const LIST_PATH = "/approvals";
const MAX_PAGE_SIZE = 1000;

/** Serves `GET /approvals` and `POST /approvals/{id}`, for what waits for one of the caller's roles. */
export function createApprovalsRoute(runtime: Runtime): Route {
  return {
    matchPath: (path) => (path === LIST_PATH || path.startsWith(`${LIST_PATH}/`) ? "private" : undefined),
    handleRequest(context) {
      const isList = context.path === LIST_PATH;
      const allow = isList ? "GET" : "POST";
      if (context.method !== allow) {
        return context.sendError(405, `This path does not allow ${context.method}. Use ${allow}.`, { allow });
      }
      const handle = isList ? listApprovals : answerApproval;
      // A run that works in another process can be answered shortly, so the request may be repeated.
      return handleApiRequest(context, () => handle(runtime, context), { busy: 503 });
    },
  };
}

async function listApprovals(runtime: Runtime, context: RequestContext): Promise<void> {
  const { query, roles } = context;
  const limitText = query.get("limit");
  const limit = limitText ? Number(limitText) : undefined;
  if (limit !== undefined && !(Number.isInteger(limit) && limit >= 1 && limit <= MAX_PAGE_SIZE)) {
    throw new GraphportError(
      "invalid_input",
      `limit must be an integer from 1 to ${MAX_PAGE_SIZE}, not "${limitText}".`,
    );
  }
  sendJson(context, await runtime.approvals({ roles, limit, page: query.get("page") || undefined }));
}

async function answerApproval(runtime: Runtime, context: RequestContext): Promise<void> {
  const body = await readJsonBody(context);
  if (body === undefined) return;
  const { principal, roles, path } = context;
  await runtime.answerApproval(decodePathSegment(path.slice(LIST_PATH.length + 1)), toAnswerValue(body), {
    principal,
    roles,
  });
  sendJson(context, {});
}

/** The whole body of an approval is its answer, so that `ctx.answerTo` also has fields such as a comment. */
function toAnswerValue(body: Json): Json {
  if (isPlainObject(body) && typeof body.approved === "boolean") return body;
  if (isPlainObject(body) && body.approved === undefined && body.value !== undefined) return body.value as Json;
  const expected = '{"approved": true or false} for an approval, or {"value": ...} for a question';
  throw new GraphportError("invalid_input", `The request body must be ${expected}.`);
}
