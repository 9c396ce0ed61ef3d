import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { openEditorSession } from "../support/acp-clients.ts";
import { spawnCli, startServer } from "../support/cli.ts";
import { startModelServer } from "../support/model-server.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createLangGraphProject } from "./fixtures.ts";

const BOOKING_AGENT_SOURCE = `
import { appendFileSync } from "node:fs";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent, humanInTheLoopMiddleware, tool } from "langchain";
import { z } from "zod";

const book = tool(
  ({ city }: { city: string }) => {
    appendFileSync("bookings", city);
    return city === "Nowhere" ? new Promise(() => {}) : "booked";
  },
  { name: "book", description: "Books a trip.", schema: z.object({ city: z.string() }) },
);
export const agent = createAgent({
  model: new ChatOpenAI({ model: "stand-in", apiKey: "none", configuration: { baseURL: process.env.MODEL_URL } }),
  tools: [book],
  middleware: [humanInTheLoopMiddleware({ interruptOn: { book: true } })],
});`;

async function setUpBookingAgent(city: string, ...turns) {
  const model = await startModelServer({ text: "Booking. ", calls: [{ name: "book", input: { city } }] }, ...turns);
  const cwd = createLangGraphProject({ "graph.ts": BOOKING_AGENT_SOURCE, bookings: "" });
  const readBookings = () => readFileSync(join(cwd, "bookings"), "utf8");
  return { model, readBookings, options: { cwd, env: { MODEL_URL: model.url } } };
}

async function startA2aServer(modulePath: string, options) {
  const server = await startServer([modulePath], options);
  return { server, client: await a2aClientFactories["1.0 JSON-RPC"](server.url) };
}

async function startAcpSession(modulePath: string, options, load?: string) {
  const cli = spawnCli(["acp", modulePath], options);
  return { cli, session: await openEditorSession(cli.child, { cwd: options.cwd, loadSessionId: load }) };
}

test("over A2A, a task resumes after a kill at its approval and after another during its reply", async () => {
  const turns = [{ text: "You are bo", interruption: "hang" }, { text: "You are booked." }, { text: "Oslo." }];
  const { model, readBookings, options } = await setUpBookingAgent("Oslo", ...turns);
  const first = await startA2aServer("graph.ts", options);
  const { id, contextId, state } = await first.client.send("Book Oslo");
  expect([state, readBookings()]).toEqual(["input-required", ""]);
  await first.server.stop();

  const second = await startA2aServer("graph.ts", options);
  await second.client.send("yes", { taskId: id, wait: false });
  await waitUntil(async () => (await second.client.get(id)).text === "Booking. You are bo");
  await second.server.stop();

  const { client } = await startA2aServer("graph.ts", options);
  await waitUntil(async () => (await client.get(id)).state === "completed");
  expect([(await client.get(id)).text, readBookings()]).toEqual(["Booking. You are booked.", "Oslo"]);
  expect((await client.send("Where?", { contextId })).text).toBe("Oslo.");
  const history = model.requests.at(-1).body.messages.map(({ content }) => content);
  expect(history).toEqual(["Book Oslo", "Booking. ", "booked", "You are booked.", "Where?"]);
});

test("over ACP, the approval and the result of a call update one tool call", async () => {
  const { readBookings, options } = await setUpBookingAgent("Oslo", { reasoning: "All set.", text: "Done." });
  const { session } = await startAcpSession("graph.ts", options);
  expect(await session.prompt("Book Oslo")).toBe("end_turn");
  expect(session.getPermissionToolCalls()).toMatchObject([{ title: "book", rawInput: { city: "Oslo" } }]);
  expect(session.getText("agent_message_chunk")).toBe("Booking. Done.");
  expect(session.getText("agent_thought_chunk")).toBe("All set.");
  const toolCallUpdates = session.getUpdates().filter(({ toolCallId }) => toolCallId);
  expect(new Set(toolCallUpdates.map(({ toolCallId }) => toolCallId)).size).toBe(1);
  expect([toolCallUpdates.at(-1).status, readBookings()]).toEqual(["completed", "Oslo"]);
});

test.each(["cancel", "kill"])(
  "over ACP, a %s during a tool call leaves a history that the model accepts",
  async (action) => {
    const { model, readBookings, options } = await setUpBookingAgent("Nowhere", { text: "Fine." });
    const editor = await startAcpSession("graph.ts", options);
    let { session } = editor;
    const promptResult = session.prompt("Book Nowhere").catch(() => "lost");
    await waitUntil(readBookings);
    await (action === "kill" ? editor.cli.stop() : session.cancel());
    expect(await promptResult).toBe(action === "kill" ? "lost" : "cancelled");
    if (action === "kill") session = (await startAcpSession("graph.ts", options, session.sessionId)).session;
    await session.prompt("Never mind");
    expect(session.getText("agent_message_chunk")).toBe("Booking. Fine.");
    expect(model.requests[1].results).toEqual([expect.stringContaining("cancelled")]);
  },
);

test("the interrupt in the example is a question over both protocols", async () => {
  const example = readFileSync(join(REPOSITORY_ROOT, "examples/langgraph.ts"), "utf8");
  const options = { cwd: createLangGraphProject({ "mail.ts": example }) };
  const { client } = await startA2aServer("mail.ts", options);
  const task = await client.send("Hello");
  expect(task).toMatchObject({ state: "input-required", statusText: "Who should get it?" });
  expect((await client.send("Ann", { taskId: task.id })).text).toBe('Draft: "Hello"\nSent to Ann.');
  const { session } = await startAcpSession("mail.ts", options);
  await session.prompt("Hello");
  await session.prompt("Bob");
  expect(session.getText("agent_message_chunk")).toMatch(/^Draft: "Hello"\s+Who should get it\?\s*Sent to Bob\.$/);
});
