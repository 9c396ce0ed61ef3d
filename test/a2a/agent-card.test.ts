import { AgentCard } from "@a2a-js/sdk";
import express from "express";
import { expect, test } from "vitest";
import { agent } from "../../src/index.ts";
import { a2aHandler } from "../../src/protocols/a2a/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { openRuntime } from "../support/runtime.ts";
import { startNodeServer } from "../transport/http/fixture.ts";
import commandAgent from "./command-agent.ts";
import { buildStreamedText, startA2AServer } from "./fixture.ts";

const TOKEN = "alice-0123456789a";
const requestCard = (url, version = "", headers = {}) =>
  fetch(`${url}/.well-known/agent-card.json`, { headers: { "a2a-version": version, ...headers } });
const getCard = async (url, version?) => (await requestCard(url, version)).json();

test("the 1.0 card has no 0.3 fields, and required fields have non-empty defaults", async () => {
  const { url } = await startA2AServer(agent({ name: "bare", skills: [], run: () => {} }));
  const v1Card = await getCard(url, "1.0");
  expect(v1Card).toEqual({
    name: "bare",
    description: "The bare agent.",
    version: "0.0.0",
    capabilities: { streaming: true, pushNotifications: false },
    defaultInputModes: ["text/plain", "application/json", "*/*"],
    defaultOutputModes: ["text/plain", "application/json"],
    skills: [{ id: "bare", name: "bare", description: "The bare agent.", tags: ["bare"] }],
    supportedInterfaces: [
      { url: `${url}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
      { url, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
      { url: `${url}/`, protocolBinding: "JSONRPC", protocolVersion: "0.3" },
    ],
  });
  for (const version of ["", "0.3", "9.9"]) {
    expect(await getCard(url, version)).toMatchObject({ ...v1Card, protocolVersion: "0.3.0", url: `${url}/` });
  }
});

test("the card has the agent's metadata and the server's options, and round-trips through the official SDK", async () => {
  const skills = [{ id: "s", name: "S", description: "Does S.", tags: ["t"], examples: ["Do S"] }];
  const agentMetadata = { title: "Demo Agent", skills, accepts: ["image/*"], produces: ["text/markdown"] };
  const extensions = [{ uri: "urn:x", required: true, params: { a: 1 } }];
  const options = {
    provider: { organization: "Example", url: "https://example.com" },
    iconUrl: "https://example.com/i.png",
  };
  const v1Card = await getCard(
    (await startA2AServer({ ...commandAgent, ...agentMetadata }, { ...options, extensions })).url,
    "1.0",
  );
  expect(v1Card).toMatchObject({
    ...options,
    name: "Demo Agent",
    skills,
    defaultInputModes: ["image/*"],
    defaultOutputModes: ["text/markdown"],
    capabilities: { extensions },
  });
  expect(AgentCard.toJSON(AgentCard.fromJSON(v1Card))).toEqual(v1Card);
});

test.each([
  [
    tokens(`alice:${TOKEN}`),
    { http: { httpAuthSecurityScheme: { scheme: "Bearer" } } },
    { http: { type: "http", scheme: "Bearer" } },
  ],
  [
    Object.assign(() => undefined, { scheme: { type: "apiKey", header: "X-Key" } }),
    { apiKey: { apiKeySecurityScheme: { location: "header", name: "X-Key" } } },
    { apiKey: { type: "apiKey", in: "header", name: "X-Key" } },
  ],
])(
  "with an authenticator, the card is public and declares the security scheme (case %#)",
  async (authenticate, v1Schemes, v03Schemes) => {
    const { url, rpc } = await startA2AServer(commandAgent, { authenticate });
    const [schemeName] = Object.keys(v1Schemes);
    const securityRequirements = [{ schemes: { [schemeName]: { list: [] } } }];
    expect(await getCard(url, "1.0")).toMatchObject({ securitySchemes: v1Schemes, securityRequirements });
    expect(await getCard(url)).toMatchObject({ securitySchemes: v03Schemes, security: [{ [schemeName]: [] }] });
    expect([(await rpc.post("ListTasks", {})).status, (await fetch(`${url}/tasks`)).status]).toEqual([401, 401]);
  },
);

test("the card supports conditional requests, with a separate ETag for each version", async () => {
  const { url } = await startA2AServer();
  const { headers } = await requestCard(url, "1.0");
  expect([headers.get("vary"), headers.get("cache-control")]).toEqual(["A2A-Version", "max-age=300"]);
  const getStatus = async (version, conditions) => (await requestCard(url, version, conditions)).status;
  const ifNoneMatch = { "if-none-match": `W/${headers.get("etag")}` };
  const ifModifiedSince = { "if-modified-since": headers.get("last-modified") };
  expect([
    await getStatus("1.0", ifNoneMatch),
    await getStatus("1.0", ifModifiedSince),
    await getStatus("", { ...ifNoneMatch, ...ifModifiedSince }),
  ]).toEqual([304, 304, 200]);
});

test("with publicUrl set, every URL in the card uses it", async () => {
  const publicUrl = "https://agents.example:8443/team/demo";
  const { url } = await startA2AServer(commandAgent, { publicUrl: `${publicUrl}/`, allowAnonymous: true });
  for (const response of [await requestCard(url, "1.0"), await requestCard(`${url}/team/demo`)]) {
    const text = await response.text();
    expect(new Set(text.match(/https?:[^"]*/g))).toEqual(new Set([publicUrl, `${publicUrl}/`]));
  }
});

test.each(Object.keys(a2aClientFactories))(
  "the %s client discovers and calls a handler mounted under a path prefix",
  async (name) => {
    const handler = a2aHandler(await openRuntime(commandAgent), { authenticate: tokens(`alice:${TOKEN}`) });
    const app = express().use(express.json()).use("/agents/demo", handler.request);
    const { url } = await startNodeServer(
      app.get("/tasks", (_request, response) => response.send("application route")),
    );
    const client = await a2aClientFactories[name](`${url}/agents/demo`, { authorization: `Bearer ${TOKEN}` });
    expect((await Array.fromAsync(client.stream("stream 3"))).map(({ text }) => text).join("")).toBe(
      buildStreamedText(3),
    );
    expect(await (await fetch(`${url}/tasks`)).text()).toBe("application route");
  },
);
