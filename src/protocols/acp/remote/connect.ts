import { once } from "node:events";
import type { WebSocket } from "ws";
import { GraphportError } from "../../../core/errors.ts";
import { toSingleLine } from "../../../transport/jsonrpc/index.ts";
import { type ClientTransport, MAX_RECEIVED_MESSAGE_SIZE } from "./client-transport.ts";

const HANDSHAKE_TIMEOUT_MS = 20_000;
const TCP_KEEP_ALIVE_DELAY_MS = 30_000;
const CLOSE_CODE_NORMAL = 1000;

const STATUS_HINTS: Record<number, string> = {
  401: " A valid token is required.",
  403: " The host name may be missing from the server's allowHosts.",
  404: " The server has no ACP endpoint at this path.",
};

/** A server that answers an upgrade with one of these treated it as a plain request, and may serve Streamable HTTP. */
const UPGRADE_UNSUPPORTED_STATUSES = new Set([400, 405, 406, 415, 426, 501]);

/** Connects by WebSocket. Falls back to Streamable HTTP if `address` is an HTTP URL that does not accept upgrades. */
export async function connectTransport(address: string, token: string | undefined): Promise<ClientTransport> {
  const url = parseEndpointUrl(address);
  const headers = createAuthorizationHeaders(token?.trim());
  const { WebSocket } = await import("ws");
  const webSocket = new WebSocket(url.href, {
    headers,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    maxPayload: MAX_RECEIVED_MESSAGE_SIZE,
    perMessageDeflate: false,
  });
  let status: number | undefined;
  // An error is reported by `once` during the handshake, and by the "close" event afterwards.
  webSocket.on("error", () => {});
  webSocket.on("open", () => webSocket.pause());
  webSocket.on("upgrade", (response) => response.socket.setKeepAlive(true, TCP_KEEP_ALIVE_DELAY_MS));
  webSocket.on("unexpected-response", (_request, { statusCode = 0 }) => {
    status = statusCode;
    webSocket.terminate();
  });
  try {
    await once(webSocket, "open");
    return createWebSocketTransport(webSocket);
  } catch (error) {
    if (status !== undefined && UPGRADE_UNSUPPORTED_STATUSES.has(status) && url.protocol.startsWith("http")) {
      const { HttpClientTransport } = await import("./http-client-transport.ts");
      return new HttpClientTransport(url, headers);
    }
    const reason = describeHandshakeError(error as NodeJS.ErrnoException, status);
    throw new GraphportError("unavailable", `Cannot connect to the agent at ${url.origin}${url.pathname}: ${reason}`);
  }
}

/** `webSocket` must be paused. `startReading` resumes it. */
function createWebSocketTransport(webSocket: WebSocket): ClientTransport {
  const closed = new Promise<string>((resolve) => {
    webSocket.on("close", (code) => resolve(`WebSocket close code ${code}`));
  });
  return {
    closed,
    startReading(listener) {
      webSocket.on("message", (data: Buffer, isBinary) => {
        if (isBinary) return;
        const drained = listener(data.toString());
        if (!drained || webSocket.isPaused) return;
        webSocket.pause();
        void drained.then(() => webSocket.resume());
      });
      webSocket.resume();
    },
    send: (text) => new Promise((resolve) => webSocket.send(text, () => resolve())),
    close() {
      webSocket.close(CLOSE_CODE_NORMAL);
      return closed;
    },
    destroy: () => webSocket.terminate(),
  };
}

/** The path defaults to `/acp`. Errors omit `address`, which may contain a secret. */
function parseEndpointUrl(address: string): URL {
  const url = URL.parse(address);
  if (!url || !/^(http|ws)s?:$/.test(url.protocol)) {
    throw new GraphportError("invalid_input", "The agent's URL must start with https://, http://, wss:// or ws://.");
  }
  if (url.username !== "" || url.password !== "") {
    throw new GraphportError("invalid_input", "The agent's URL must not contain credentials. Pass a token instead.");
  }
  if (url.pathname === "/") url.pathname = "/acp";
  url.hash = "";
  return url;
}

function createAuthorizationHeaders(token: string | undefined): Record<string, string> {
  if (!token) return {};
  if (!/^[!-~]+$/.test(token)) {
    throw new GraphportError("invalid_input", "The token must contain only visible ASCII characters.");
  }
  return { authorization: `Bearer ${token}` };
}

function describeHandshakeError(error: NodeJS.ErrnoException, status: number | undefined): string {
  if (status !== undefined) return `it responded with HTTP ${status}.${STATUS_HINTS[status] ?? ""}`;
  return `${toSingleLine(error.message || (error.code ?? "no response"))}.`;
}
