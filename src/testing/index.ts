export {
  createScriptedModel,
  type ScriptedModel,
  type ScriptedReply,
  type ScriptedRequest,
} from "./scripted-model.ts";
export { createTestRuntime, type TestRuntime, type TestRuntimeOptions } from "./test-runtime.ts";
