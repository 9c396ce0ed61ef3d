import { generateKeyPairSync } from "node:crypto";
import { join } from "node:path";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { expect, test } from "vitest";
import { runCli, startServer } from "../support/cli.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";
import { createAgentProject } from "./fixtures.ts";

const AGENT_PATH = join(REPOSITORY_ROOT, "test/a2a/command-agent.ts");
const { privateKey, publicKey } = generateKeyPairSync("ed25519");
const KEY_FILES = { "key.pem": privateKey.export({ type: "pkcs8", format: "pem" }), "invalid.pem": "hunter2" };

test("--card-key signs the card", async () => {
  const { url } = await startServer([AGENT_PATH, "--card-key", join(createAgentProject(KEY_FILES), "key.pem")]);
  const client = await new ClientFactory().createFromUrl(url);
  const verifyCard = verifyAgentCardSignature(async () => publicKey);
  expect((await client.getAgentCard(undefined, verifyCard)).signatures).toHaveLength(1);
});

test.each([
  [["invalid.pem"], "--card-key must be an unencrypted private key"],
  [["hunter2"], "Cannot read the file given by --card-key"],
  [["key.pem", "--no-a2a"], "cannot be used with --no-a2a"],
])("--card-key %j is rejected without quoting the key", async (args, expectedMessage) => {
  const cwd = createAgentProject(KEY_FILES);
  const { status, stdout, stderr } = await runCli(["serve", AGENT_PATH, "-p", "0", "--card-key", ...args], { cwd });
  expect({ status, stderr }).toEqual({ status: 1, stderr: expect.stringContaining(expectedMessage) });
  expect(stdout + stderr).not.toContain("hunter2");
});
