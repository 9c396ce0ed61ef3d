import { beforeEach, describe } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { storeFactories } from "../support/runtime.ts";
import commandAgent from "./command-agent.ts";
import { startA2AServer } from "./fixture.ts";
import { createGrpcClient } from "./grpc-clients.ts";
import { defineProtocolSuite } from "./protocol-suite.ts";

describe.each([
  ["one server with a memory store", storeFactories.memory, 1],
  ["two servers sharing a SQLite file", storeFactories.sqlite, 2],
])("%s", (_name, createStore, serverCount) => {
  let urls: string[];
  beforeEach(async () => {
    const store = createStore();
    urls = [];
    while (urls.length < serverCount) urls.push((await startA2AServer(commandAgent, { store, grpc: true })).url);
  });
  defineProtocolSuite(() => urls, { clientFactories: { ...a2aClientFactories, "1.0 gRPC": createGrpcClient } });
});
