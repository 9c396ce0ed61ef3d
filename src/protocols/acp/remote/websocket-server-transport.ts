import type { Socket } from "node:net";
import { type WebSocket, WebSocketServer } from "ws";
import { chooseSubprotocol, type UpgradeContext } from "../../../transport/http/index.ts";
import { parseMessage } from "../../../transport/jsonrpc/index.ts";
import { HIGH_WATER_MARK, WriteBuffer } from "../../../util/write-buffer.ts";
import type { Connection } from "../connection.ts";
import { MAX_QUEUED_BYTES, MessageWriter } from "../message-writer.ts";
import type { AcceptedConnection, ConnectionManager, ServerTransport } from "./connection-manager.ts";
import { encodeTextFrames } from "./websocket-frames.ts";

const CLOSE_CODE_GOING_AWAY = 1001;

/** How long the client has to complete the closing handshake. */
const CLOSE_TIMEOUT_MS = 2000;

/** Fewer bytes between two timeout checks are not progress: they may be pongs, read as part of an incomplete frame. */
const MIN_PROGRESS_BYTES = 256;

/** Completes the handshake of an upgrade that has passed the guard, and registers the connection with `manager`. */
export function acceptWebSocket(manager: ConnectionManager, context: UpgradeContext): void {
  const accepted = manager.acceptConnection(context);
  const server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: context.maxPayloadBytes,
    handleProtocols: chooseSubprotocol,
  });
  server.on("headers", (headers) => headers.push(`Acp-Connection-Id: ${accepted.id}`));
  const socket = context.socket as Socket;
  server.handleUpgrade(context.request, socket, context.head, (webSocket) => {
    manager.addTransport(new WebSocketServerTransport(manager, accepted, { webSocket, socket }));
  });
}

/**
 * The server side of one WebSocket connection. Each message is one text frame, and the frames of one event loop
 * iteration are written to the TCP socket together.
 */
class WebSocketServerTransport extends MessageWriter implements ServerTransport {
  readonly id: string;
  readonly connection: Connection;
  readonly #manager: ConnectionManager;
  readonly #webSocket: WebSocket;
  readonly #socket: Socket;
  /** Buffers no text: each message needs its own frame header, so they are kept in `#pendingMessages`. */
  readonly #flushScheduler = new WriteBuffer(() => this.#writeFrames());
  #pendingMessages: string[] = [];
  #pendingLength = 0;
  /** The time since the client last made progress. */
  #idleMs = 0;
  #isPingPending = false;
  #bytesReadAtLastFrame: number;
  #bytesReadAtLastCheck: number;

  constructor(
    manager: ConnectionManager,
    { id, createConnection }: AcceptedConnection,
    { webSocket, socket }: { webSocket: WebSocket; socket: Socket },
  ) {
    super();
    this.id = id;
    this.connection = createConnection({ getWriter: () => this });
    this.#manager = manager;
    this.#webSocket = webSocket;
    this.#socket = socket;
    this.#bytesReadAtLastFrame = socket.bytesRead;
    this.#bytesReadAtLastCheck = socket.bytesRead;
    const recordFrame = (): void => this.#recordFrame();
    const dropConnection = (): void => manager.dropConnection(this);
    socket.on("drain", () => this.#handleSocketDrain());
    webSocket.on("ping", recordFrame).on("pong", recordFrame);
    webSocket.on("error", dropConnection).on("close", dropConnection);
    webSocket.on("message", (data: Buffer, isBinary) => {
      this.#recordFrame();
      if (isBinary || this.connection.isEnded) return;
      this.connection.receive(parseMessage(data.toString()), this, data.length);
    });
  }

  send(message: string): boolean {
    const backlogLength = this.#pendingLength + this.#socket.writableLength;
    if (backlogLength > MAX_QUEUED_BYTES) this.#manager.dropConnection(this);
    if (!this.#isOpen) return true;
    this.#pendingMessages.push(message);
    this.#pendingLength += message.length;
    this.#flushScheduler.scheduleFlush();
    return backlogLength + message.length < HIGH_WATER_MARK;
  }

  checkTimeouts(elapsedMs: number): void {
    const { acpPingIntervalMs, acpStallMs } = this.#manager.timeouts;
    const { bytesRead, writableLength } = this.#socket;
    const hasProgress = bytesRead - this.#bytesReadAtLastCheck >= MIN_PROGRESS_BYTES;
    this.#idleMs = hasProgress ? 0 : this.#idleMs + elapsedMs;
    this.#bytesReadAtLastCheck = bytesRead;
    // With a partial message, the ping is sent early: a client between two fragments can answer before the timeout.
    const hasPartialMessage = bytesRead > this.#bytesReadAtLastFrame;
    const pingDelayMs = hasPartialMessage ? acpPingIntervalMs / 2 : acpPingIntervalMs;
    const timeoutMs = hasPartialMessage && this.#isPingPending ? acpPingIntervalMs : acpPingIntervalMs + acpStallMs;
    if (this.#idleMs > timeoutMs || writableLength > MAX_QUEUED_BYTES) {
      this.#webSocket.terminate();
    } else if (!this.#isPingPending && this.#idleMs > pingDelayMs) {
      this.#isPingPending = true;
      this.#webSocket.ping();
    }
  }

  disconnect(): void {
    const webSocket = this.#webSocket;
    this.#flushScheduler.flush();
    webSocket.close(CLOSE_CODE_GOING_AWAY);
    if (webSocket.readyState !== webSocket.CLOSED) setTimeout(() => webSocket.terminate(), CLOSE_TIMEOUT_MS).unref();
    this.notifyDrained();
  }

  get #isOpen(): boolean {
    return this.#webSocket.readyState === this.#webSocket.OPEN;
  }

  /** Records that a complete message, ping or pong has been received. */
  #recordFrame(): void {
    this.#idleMs = 0;
    this.#isPingPending = false;
    this.#bytesReadAtLastFrame = this.#socket.bytesRead;
  }

  /** A ping is queued behind pending output, so a slow client that is still reading counts as making progress. */
  #handleSocketDrain(): void {
    if (this.#isPingPending && this.#socket.bytesRead === this.#bytesReadAtLastFrame) this.#idleMs = 0;
    this.notifyDrained();
  }

  #writeFrames(): void {
    const messages = this.#pendingMessages;
    this.#pendingMessages = [];
    this.#pendingLength = 0;
    // No data frame may follow a close frame (RFC 6455, section 5.5.1).
    if (this.#isOpen) {
      const canWriteMore = this.#socket.write(encodeTextFrames(messages));
      if (!canWriteMore) return;
    }
    this.notifyDrained();
  }
}
