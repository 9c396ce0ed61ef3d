import { randomUUID } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { WebSocketServer } from "ws";
import { listenAndPrintUrl } from "../listen.ts";
import { handleA2ARequest } from "./a2a.ts";
import { type AcpRequest, handleAcpRequest } from "./acp.ts";
import { createBatcher, startEventStream } from "./batching.ts";

/** The open ACP event streams, keyed by `getStreamKey`. */
const eventStreams = new Map<unknown, (data: string) => void>();

function getStreamKey({ headers }: IncomingMessage): unknown {
  return headers["acp-session-id"] ?? headers["acp-connection-id"];
}

function handleAcpGet(streamKey: unknown, response: ServerResponse): void {
  eventStreams.set(streamKey, startEventStream(response));
  response.on("close", () => eventStreams.delete(streamKey)).flushHeaders();
}

function handleAcpPost(streamKey: unknown, message: AcpRequest, response: ServerResponse): void {
  const sendEvent = eventStreams.get(streamKey);
  if (sendEvent) {
    response.writeHead(202, { "content-length": 0 }).end();
    void handleAcpRequest(message, sendEvent);
  } else {
    // Only `initialize` arrives before a stream is open.
    void handleAcpRequest(message, (body) => response.setHeader("acp-connection-id", randomUUID()).end(body));
  }
}

const server = createServer((request, response) => {
  if (request.method === "GET") return handleAcpGet(getStreamKey(request), response);
  let body = "";
  request.on("data", (data) => {
    body += data;
  });
  request.on("end", () => {
    if (request.url === "/") void handleA2ARequest(JSON.parse(body), response);
    else handleAcpPost(getStreamKey(request), JSON.parse(body), response);
  });
});

new WebSocketServer({ server }).on("connection", (webSocket, { socket }) => {
  const sendMessage = createBatcher<string>((messages) => {
    socket.cork();
    for (const message of messages) webSocket.send(message);
    socket.uncork();
  });
  webSocket.on("message", (data) => handleAcpRequest(JSON.parse(String(data)), sendMessage));
});

listenAndPrintUrl(server);
