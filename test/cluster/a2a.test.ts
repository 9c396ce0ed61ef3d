import { afterAll, beforeAll } from "vitest";
import { cluster } from "../../src/cluster/index.ts";
import { type Server, serve } from "../../src/server/index.ts";
import commandAgent from "../a2a/command-agent.ts";
import { defineProtocolSuite } from "../a2a/protocol-suite.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { createRecordingLogger } from "../support/runtime.ts";

let servers: Server[];
const { url } = createEmptyDatabase(afterAll);
beforeAll(async () => {
  servers = await Promise.all(
    [1, 2, 3].map(() => serve(commandAgent, { ...cluster(url), logger: createRecordingLogger() })),
  );
});
afterAll(() => Promise.all(servers.map((server) => server.close({ graceMs: 0 }))));

defineProtocolSuite(() => servers.map((server) => server.url), { hasMergedChunks: true });
