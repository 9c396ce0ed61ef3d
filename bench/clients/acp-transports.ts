import { once } from "node:events";
import { WebSocket } from "ws";
import type { MeasuredProcess } from "../harness/sandbox.ts";
import { readLines } from "../lines.ts";
import type { AcpRequest, Transport } from "./acp.ts";
import { createHttp1Client, readBody, readEvents } from "./http.ts";

export function createStdioTransport({ child: { stdin, stdout } }: MeasuredProcess): Transport {
  return (onMessage) => {
    readLines(stdout, (line) => onMessage(JSON.parse(line)));
    return { send: (request) => stdin.write(`${JSON.stringify(request)}\n`) };
  };
}

export function createWebSocketTransport(url: string): Transport {
  return async (onMessage) => {
    const socket = new WebSocket(`${url}/acp`).on("message", (data) => onMessage(JSON.parse(String(data))));
    await once(socket, "open");
    return { send: (request) => socket.send(JSON.stringify(request)) };
  };
}

export function createHttpTransport(url: string): Transport {
  const sendRequest = createHttp1Client(url);
  return (onMessage) => {
    let connectionHeaders: Record<string, string> = {};

    function buildHeaders(sessionId?: string): Record<string, string> {
      return sessionId ? { ...connectionHeaders, "acp-session-id": sessionId } : connectionHeaders;
    }

    /** Opens the event stream of `sessionId`, or of the connection if it is omitted. */
    async function openStream(sessionId?: string): Promise<() => void> {
      const headers = { ...buildHeaders(sessionId), accept: "text/event-stream" };
      const response = await sendRequest({ path: "/acp", headers });
      readEvents(response, onMessage);
      return () => response.body.destroy();
    }

    /** Only `initialize` is answered in the response body. Every other response arrives on an event stream. */
    async function postRequest(request: AcpRequest): Promise<void> {
      const headers = buildHeaders(request.params.sessionId);
      const response = await sendRequest({ path: "/acp", headers, body: request });
      const body = await readBody(response);
      if (request.method !== "initialize") return;
      connectionHeaders = { "acp-connection-id": String(response.headers["acp-connection-id"]) };
      await openStream();
      onMessage(JSON.parse(body));
    }

    return {
      openSessionStream: openStream,
      send: (request) => postRequest(request).catch((error) => onMessage({ id: request.id, error })),
    };
  };
}
