import { deltaChannelHistoryTests, validate } from "@langchain/langgraph-checkpoint-validation";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it, vi } from "vitest";
import { RunCheckpointer } from "../../src/langgraph/checkpointer.ts";
import { loadLangGraph } from "../../src/langgraph/library.ts";

// The suite uses vitest's globals. These stubs register its tests with this vitest, not with its own dependency.
const globals = { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it };
for (const [name, value] of Object.entries(globals)) vi.stubGlobal(name, value);

const { baseCheckpointer } = await loadLangGraph();
const initializer = {
  checkpointerName: "graphport",
  createCheckpointer: () =>
    new RunCheckpointer({ baseCheckpointer, threadId: "1", initialChains: {}, onChange: () => {} }),
};

validate(initializer);
deltaChannelHistoryTests(initializer);
