import { expect, test } from "vitest";
import { serveOverStdio } from "../support/acp-clients.ts";
import { startSession } from "./fixture.ts";

const signInAgent = async (_input, ctx) => {
  const hasReplied = await ctx.waitForAuth("sign-in", { prompt: "Sign in." });
  const [part] = ctx.answerTo("sign-in").parts;
  return `${hasReplied} ${part.text ?? part.data}`;
};

test("without forms, an auth request ends the turn, and the next prompt resumes the run", async () => {
  const { client, id } = await startSession(serveOverStdio, signInAgent);
  expect(await client.prompt(id, "go")).toBe("end_turn");
  expect(client.getText(id)).toContain('Sign in.\nThen reply "done".');
  await client.prompt(id, "hunter2");
  expect(client.getText(id)).toContain("true [redacted]");
});

test("with forms, an auth request is a form whose answer resumes the run", async () => {
  const acceptForm = () => ({ action: "accept", content: { answer: "hunter2" } });
  const options = { capabilities: { elicitation: { form: {} } }, handlers: { "elicitation/create": acceptForm } };
  const { client, id } = await startSession(serveOverStdio, signInAgent, options);
  expect([await client.prompt(id, "go"), client.getText(id)]).toEqual(["end_turn", "true [redacted]"]);
});
