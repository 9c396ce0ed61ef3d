import { createServer } from "node:http";
import type { AgentConnector } from "@agentclientprotocol/sdk";
import { createNodeHttpHandler, createNodeWebSocketUpgradeHandler } from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { WebSocketServer } from "ws";
import { listenAndPrintUrl } from "./listen.ts";

export function serveAgent(agent: AgentConnector): void {
  const server = new AcpServer({ agent });
  const handleUpgrade = createNodeWebSocketUpgradeHandler(server, new WebSocketServer({ noServer: true }));
  listenAndPrintUrl(createServer(createNodeHttpHandler(server)).on("upgrade", handleUpgrade));
}
