import { createAnthropic } from "@ai-sdk/anthropic";
import { createAnthropic as createAnthropicSpecV3 } from "ai-sdk-anthropic-spec-v3";
import { createOpenAICompatible as createOpenAICompatibleSpecV3 } from "ai-sdk-openai-compatible-spec-v3";
import { z } from "zod";
import { agent } from "../../src/index.ts";
import { type LanguageModel, openAiCompatible, toolLoop } from "../../src/model/index.ts";
import { tool } from "../../src/tools/index.ts";
import type { ScriptedResponse } from "../support/model-responses.ts";
import { startModelServer } from "../support/model-server.ts";
import { createRecordingLogger, openRuntime } from "../support/runtime.ts";

export type ModelFactory = (baseUrl: string) => LanguageModel;

/** The official providers, in their latest releases (specification v4) and their previous major versions (v3). */
export const providers = {
  "OpenAI-compatible": (baseUrl) => openAiCompatible({ model: "stand-in", baseUrl, apiKey: "key" }),
  Anthropic: (baseURL) => createAnthropic({ baseURL, apiKey: "key" })("claude-sonnet-4-5"),
  "OpenAI-compatible (spec v3)": (baseURL) =>
    createOpenAICompatibleSpecV3({
      name: "mock",
      baseURL,
      apiKey: "key",
      includeUsage: true,
      supportedUrls: () => ({ "image/*": [/^https:\/\//] }),
    })("mock"),
  "Anthropic (spec v3)": (baseURL) => createAnthropicSpecV3({ baseURL, apiKey: "key" })("claude-sonnet-4-5"),
} satisfies Record<string, ModelFactory>;

export const add = tool({
  description: "Adds two numbers.",
  input: z.object({ a: z.number(), b: z.number() }),
  run: ({ a, b }) => a + b,
});

/** Opens a thread of a tool loop agent whose mock model server replies with `turns`. */
export async function openChat(createModel: ModelFactory, turns: ScriptedResponse[], loopOptions = {}) {
  const server = await startModelServer(...turns);
  const graph = toolLoop({ model: createModel(server.url), tools: { add }, retry: { delayMs: 1 }, ...loopOptions });
  const logger = createRecordingLogger();
  const runtime = await openRuntime(agent({ name: "chat", graph }), { logger });
  const thread = runtime.thread();
  const runTurn = async (message: Parameters<typeof thread.send>[0] = "Hi") => (await thread.send(message)).settled();
  return { ...server, thread, runTurn, logLines: logger.lines };
}
