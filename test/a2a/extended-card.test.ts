import { describe, expect, test } from "vitest";
import { agent } from "../../src/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { startA2AServer } from "./fixture.ts";
import { ALL_CLIENTS } from "./official-clients.ts";

const TOKEN = "alice-0123456789a";
const AUTHORIZATION = { authorization: `Bearer ${TOKEN}` };
const PUBLIC_SKILL = { id: "search", name: "Search", description: "Finds orders.", tags: ["orders"] };
const PRIVATE_SKILL = { id: "refund", name: "Refund", description: "Refunds an order.", tags: ["orders"] };
const ALL_SKILLS = [PUBLIC_SKILL, { ...PRIVATE_SKILL, private: true }];

const startServer = (skills, options = { authenticate: tokens(`alice:${TOKEN}`) }) =>
  startA2AServer(agent({ name: "shop", skills, run: () => {} }), { grpc: true, ...options });
const getPublicCard = async (url, version = "1.0") =>
  (await fetch(`${url}/.well-known/agent-card.json?A2A-Version=${version}`)).json();

describe.each(ALL_CLIENTS)("the official %s client", (name, connectClient) => {
  test("an authenticated caller gets the public card plus the private skills", async () => {
    const { url } = await startServer(ALL_SKILLS);
    const publicCard = await getPublicCard(url, name.slice(0, 3));
    expect(publicCard.skills).toEqual([PUBLIC_SKILL]);
    const { supportedInterfaces, securitySchemes, capabilities } = publicCard;
    const extendedCard = await (await connectClient(url, AUTHORIZATION)).getCard();
    expect(extendedCard).toMatchObject({ supportedInterfaces, securitySchemes, capabilities });
    expect(extendedCard.skills).toEqual([PUBLIC_SKILL, PRIVATE_SKILL]);
  });

  test("a caller without a valid token is rejected", async () => {
    const { url } = await startServer(ALL_SKILLS);
    await expect((await connectClient(url)).getCard()).rejects.toThrow("Valid credentials are required");
    const client = await connectClient(url, { authorization: "Bearer invalid" });
    await expect(client.getCard()).rejects.toThrow("The token is not valid");
  });
});

test.each([
  ["an authenticator", ALL_SKILLS, {}],
  ["a private skill", [PUBLIC_SKILL], undefined],
])("without %s, there is no extended card", async (_name, skills, options) => {
  const { url } = await startServer(skills, options);
  const card = await getPublicCard(url, "0.3");
  expect(card.skills).toEqual([PUBLIC_SKILL]);
  expect([card.capabilities.extendedAgentCard, card.supportsAuthenticatedExtendedCard]).toEqual([undefined, undefined]);
  const { error } = await (await fetch(`${url}/extendedAgentCard`, { headers: AUTHORIZATION })).json();
  expect(error.details[0].reason).toBe("UNSUPPORTED_OPERATION");
});

test("if every skill is private, the public card has the default skill", async () => {
  const { url } = await startServer([{ ...PRIVATE_SKILL, private: true }]);
  expect((await getPublicCard(url)).skills.map(({ id }) => id)).toEqual(["shop"]);
});
