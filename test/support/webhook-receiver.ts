import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { getTaskState, joinPartsText } from "./a2a-wire.ts";
import { waitUntil } from "./wait-until.ts";

export interface ReceivedRequest {
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  readonly body;
}

/** Returns a short form of a notification of either version, such as "working" or "text:hello". */
export function summarizeNotification({ body }: ReceivedRequest) {
  if (body.statusUpdate?.metadata?.["graphport/tool"]) return "tool";
  if (!body.artifactUpdate) return getTaskState(body.task ?? body.statusUpdate ?? body);
  return `text:${joinPartsText(body.artifactUpdate.artifact.parts)}`;
}

/** Starts a push notification receiver on loopback. `respond`, which a test may replace, answers each request. */
export async function startReceiver(
  respond = (response: ServerResponse, _request: ReceivedRequest) => void response.end(),
) {
  const server = createServer(async (incoming, response) => {
    const body = await json(incoming).catch(() => undefined);
    if (body === undefined) return;
    const request = { path: incoming.url, headers: incoming.headers, body };
    receiver.requests.push(request);
    receiver.respond(response, request);
  });
  server.on("connection", () => receiver.connectionCount++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = server.address() as AddressInfo;
  const receiver = {
    port,
    url: `http://127.0.0.1:${port}/hook`,
    respond,
    connectionCount: 0,
    requests: [] as ReceivedRequest[],
    getSummaries: () => receiver.requests.map(summarizeNotification),
    waitForSummary: (summary: string) =>
      waitUntil(
        () => receiver.getSummaries().includes(summary),
        () => `"${summary}" in ${receiver.getSummaries()}`,
      ),
    /** Returns the bodies without those that repeat the previous notification, as a kill may cause. */
    getDistinctBodies() {
      const getId = (request) => request?.headers["graphport-notification-id"];
      return receiver.requests
        .filter((request, index, all) => getId(request) !== getId(all[index - 1]))
        .map(({ body }) => body);
    },
  };
  return receiver;
}
