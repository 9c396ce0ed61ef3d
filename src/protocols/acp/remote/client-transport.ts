import type { RpcMessage } from "../../../transport/jsonrpc/index.ts";

/** The size limit of one message from the agent, in bytes over WebSocket and in characters over HTTP. */
export const MAX_RECEIVED_MESSAGE_SIZE = 100 * 2 ** 20;

/** Receives one message from the agent. If it returns a promise, reading pauses until that resolves. */
export type MessageListener = (text: string) => Promise<void> | undefined;

/** The bridge's connection to a remote agent, over WebSocket or Streamable HTTP. */
export interface ClientTransport {
  /** Resolves to the reason when the connection ends. */
  readonly closed: Promise<string>;
  /** No message is read before this call. */
  startReading(listener: MessageListener): void;
  /** `message` is `text`, parsed. Resolves when it has been sent or sending has failed, and never rejects. */
  send(text: string, message: RpcMessage): Promise<void>;
  /** Closes the connection gracefully. */
  close(): Promise<unknown>;
  /** Closes the connection immediately. */
  destroy(): void;
}
