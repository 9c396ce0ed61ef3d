import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";
import { json } from "node:stream/consumers";
import { inspect } from "node:util";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { calculateJwkThumbprint, decodeProtectedHeader } from "jose";
import { beforeEach, expect, test, vi } from "vitest";
import { agent } from "../../src/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { createRecordingLogger } from "../support/runtime.ts";
import { startA2AServer } from "./fixture.ts";
import { V1_CLIENTS } from "./official-clients.ts";

const TOKEN = "alice-0123456789a";
const authenticate = tokens(`alice:${TOKEN}`);
const { privateKey: cardKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
const verifyCard = verifyAgentCardSignature(async () => publicKey);
const shopAgent = agent({
  name: "shop",
  description: 'Blåbær 😀 "quoted"',
  skills: [{ id: "refund", name: "Refund", description: "", examples: [], private: true }],
  run: () => {},
});
const CARD_OPTIONS = {
  provider: { organization: "Example", url: "https://example.com", unknownField: 1 },
  iconUrl: "",
  extensions: [{ uri: "urn:x", required: false, params: { z: [null, "", 0, false, {}], 10: 1e21, 9: { a: [] } } }],
};

const exportPem = (key, options = {}) => key.export({ type: "pkcs8", format: "pem", ...options });
const requestCard = (url, headers = {}) =>
  fetch(`${url}/.well-known/agent-card.json`, { headers: { "a2a-version": "1.0", ...headers } });
const getCard = async (url, headers?) => (await requestCard(url, headers)).json();

beforeEach(() => {
  // The official verifier logs each signature that does not match.
  const debugSpy = vi.spyOn(console, "debug").mockImplementation(() => {});
  return () => debugSpy.mockRestore();
});

test.each([
  ["ES256", "ec", { namedCurve: "P-256" }],
  ["ES384", "ec", { namedCurve: "P-384" }],
  ["ES512", "ec", { namedCurve: "P-521" }],
  ["EdDSA", "ed25519", {}],
  ["RS256", "rsa", { modulusLength: 2048 }],
])("the official verifier accepts %s, and rejects a changed card or another key", async (alg, type, keyOptions) => {
  const keyPair = generateKeyPairSync(type, keyOptions);
  const { url } = await startA2AServer(shopAgent, { ...CARD_OPTIONS, cardKey: exportPem(keyPair.privateKey) });
  const card = await getCard(url);
  const verifyWithKeyPair = verifyAgentCardSignature(async () => keyPair.publicKey);
  await verifyWithKeyPair(card);
  const kid = await calculateJwkThumbprint(keyPair.publicKey);
  expect(card.signatures.map(decodeProtectedHeader)).toEqual([{ alg, kid, typ: "JOSE" }]);
  await expect(verifyWithKeyPair({ ...card, name: "other" })).rejects.toThrow("No valid signatures");
  await expect(verifyCard(card)).rejects.toThrow("No valid signatures");
});

test.each(V1_CLIENTS)("the official %s client verifies the extended card", async (_name, connectClient) => {
  const { url } = await startA2AServer(shopAgent, { ...CARD_OPTIONS, cardKey, authenticate, grpc: true });
  const card = await (await connectClient(url, { authorization: `Bearer ${TOKEN}` })).getCard(verifyCard);
  expect(card.skills.map(({ id }) => id)).toEqual(["shop", "refund"]);
});

test("the first signature covers securitySchemes, and the official client needs the second", async () => {
  const { url } = await startA2AServer({ ...shopAgent, skills: [] }, { cardKey, authenticate });
  const card = await getCard(url);
  await verifyCard(card);
  const securitySchemes = { http: { httpAuthSecurityScheme: { scheme: "Basic" } } };
  await expect(verifyCard({ ...card, securitySchemes })).rejects.toThrow("No valid signatures");
  const [[, connectClient]] = V1_CLIENTS;
  const client = await connectClient(url);
  await client.getCard(verifyCard);
  const verifyFirstSignature = (parsedCard) => verifyCard({ ...parsedCard, signatures: [card.signatures[0]] });
  await expect(client.getCard(verifyFirstSignature)).rejects.toThrow("No valid signatures");
});

test("replicas share an ETag that depends on the key, and the 0.3 card is not signed", async () => {
  const startReplica = async (key) =>
    (await startA2AServer(shopAgent, { cardKey: key, authenticate, publicUrl: "https://shop.example" })).url;
  const url = await startReplica(cardKey);
  await verifyCard(await getCard(url));
  const condition = { "if-none-match": (await requestCard(url)).headers.get("etag") };
  const otherKey = generateKeyPairSync("ed25519").privateKey;
  expect((await requestCard(await startReplica(cardKey), condition)).status).toBe(304);
  expect((await requestCard(await startReplica(otherKey), condition)).status).toBe(200);
  expect(await getCard(url, { "a2a-version": "0.3" })).not.toHaveProperty("signatures");
});

test("without publicUrl, a card for a host other than loopback is not signed", async () => {
  const logger = createRecordingLogger();
  const { url } = await startA2AServer(shopAgent, { cardKey, authenticate, allowHosts: ["*"], logger });
  for (const host of ["a.example", "b.example"]) {
    const request = get(`${url}/.well-known/agent-card.json`, { headers: { host, "a2a-version": "1.0" } });
    const [response] = await once(request, "response");
    const card = await json(response);
    expect([card.supportedInterfaces[0].url, card.signatures]).toEqual([`http://${host}/`, undefined]);
  }
  expect(logger.lines.filter(({ message }) => message.includes("requires publicUrl"))).toHaveLength(1);
});

test.each([
  ["text that is not PEM", "hunter2"],
  ["the empty string", ""],
  ["a public key", publicKey],
  ["an encrypted key", exportPem(cardKey, { cipher: "aes-256-cbc", passphrase: "hunter2" })],
  ["a short RSA key", exportPem(generateKeyPairSync("rsa", { modulusLength: 1024 }).privateKey)],
  ["a key that cannot sign", exportPem(generateKeyPairSync("x25519").privateKey)],
])("%s is rejected at startup, and the error does not quote it", async (_name, invalidKey) => {
  const error = await startA2AServer(shopAgent, { cardKey: invalidKey }).catch((thrown) => thrown);
  expect(error).toMatchObject({ code: "invalid_input", message: expect.stringContaining("cardKey must be") });
  expect(inspect(error)).not.toMatch(/hunter2|BEGIN/);
});
