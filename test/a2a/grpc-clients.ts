import { once } from "node:events";
import { connect } from "node:http2";
import { SendMessageRequest } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { decodeErrorInfo, decodeStatus } from "@a2a-js/sdk/errors/grpc";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { onTestFinished } from "vitest";
import { type A2AClient, createV1Client } from "../support/a2a-clients.ts";
import { buildUserMessage, type ServerUrls } from "../support/a2a-wire.ts";

/** The official gRPC client of each server, behind the common interface. Calls go to the servers round-robin. */
export async function createGrpcClient(urls: ServerUrls): Promise<A2AClient> {
  const clients = await Promise.all([urls].flat().map((url) => createV1Client(url, GrpcTransportFactory)));
  let callCount = 0;
  const createMethod =
    (name) =>
    (...args) => {
      callCount++;
      return clients[callCount % clients.length][name](...args);
    };
  return Object.fromEntries(Object.keys(clients[0]).map((name) => [name, createMethod(name)]));
}

/** The official client, created from the agent card and restricted to gRPC. */
export function connectOfficialClient(url, transportOptions?) {
  return new ClientFactory({ transports: [new GrpcTransportFactory(transportOptions)] }).createFromUrl(`${url}/`);
}

/** `content` is a string or an array of parts in JSON. */
export function buildSendRequest(content, fields = {}) {
  return SendMessageRequest.fromJSON({ message: buildUserMessage(content), ...fields });
}

export function encodeFrame(message, compressedFlag = 0) {
  const prefix = Buffer.from([compressedFlag, 0, 0, 0, 0]);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

export const serializeSendRequest = (content) => A2AService.sendMessage.requestSerialize(buildSendRequest(content));

/** Starts a call on a plain HTTP/2 stream, for requests that the official client cannot send. */
export function openRawCall(url, methodName, headers = {}) {
  const session = connect(url);
  onTestFinished(() => session.destroy());
  const path = `/lf.a2a.v1.A2AService/${methodName}`;
  return session.request({ ":method": "POST", ":path": path, "content-type": "application/grpc", ...headers });
}

/** Reads a call to its end, and returns its messages, its headers and trailers, and its decoded status. */
export async function readRawResponse(stream) {
  const headers = {};
  const chunks = [];
  stream.on("response", (fields) => Object.assign(headers, fields));
  stream.on("trailers", (fields) => Object.assign(headers, fields));
  stream.on("data", (chunk) => chunks.push(chunk));
  await once(stream, "end");
  const messages = [];
  const isGrpc = headers["content-type"] !== "application/json";
  for (let body = Buffer.concat(chunks); isGrpc && body.length > 0; body = body.subarray(5 + body.readUInt32BE(1))) {
    messages.push(body.subarray(5, 5 + body.readUInt32BE(1)));
  }
  const details = headers["grpc-status-details-bin"];
  return {
    headers,
    messages,
    code: Number(headers["grpc-status"]),
    message: decodeURIComponent(headers["grpc-message"] ?? ""),
    errorInfo: details && decodeErrorInfo(decodeStatus(Buffer.from(details, "base64")).details[0].value),
  };
}
