import { OPERATOR_ROLE } from "../core/roles.ts";
import type { Runtime } from "../runtime/index.ts";
import { decodePathSegment, handleApiRequest, type Route, readJsonBody, sendJson } from "../transport/http/index.ts";

const PATH_PREFIX = "/events/";

/** Serves `POST /events/{name}`, whose body is the event's payload. */
export function createEventsRoute(runtime: Runtime): Route {
  return {
    requiredRole: OPERATOR_ROLE,
    matchPath: (path) => (path.startsWith(PATH_PREFIX) ? "private" : undefined),
    handleRequest(context) {
      if (context.method !== "POST") {
        return context.sendError(405, `${PATH_PREFIX}{name} does not allow ${context.method}. Use POST.`, {
          allow: "POST",
        });
      }
      const sendEvent = async (): Promise<void> => {
        const payload = await readJsonBody(context);
        if (payload === undefined) return;
        const name = decodePathSegment(context.path.slice(PATH_PREFIX.length));
        const idempotencyKey = context.getHeader("idempotency-key") || undefined;
        sendJson(context, await runtime.sendEvent(name, payload, { idempotencyKey }), 202);
      };
      return handleApiRequest(context, sendEvent, { limit_exceeded: 413 });
    },
  };
}
