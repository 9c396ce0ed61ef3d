export { codingAgent } from "./coding-agent.ts";
export { generateObject, generateText } from "./generate.ts";
export type { LanguageModel } from "./language-model.ts";
export { modelNode } from "./model-node.ts";
export { openAiCompatible } from "./openai-compatible.ts";
export { toolLoop } from "./tool-loop.ts";
