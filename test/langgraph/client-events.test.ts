import { setTimeout as sleep } from "node:timers/promises";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { AIMessage } from "langchain";
import { expect, test } from "vitest";
import { getReplyText } from "../../src/events/client-events.ts";
import { createCityTool, createSequentialGraph, openHostedRuntime } from "./fixtures.ts";

async function runToEnd(builder) {
  const run = await (await openHostedRuntime(builder.compile())).thread().send("go");
  expect((await run.settled()).status).toBe("completed");
  return run;
}

const createSpeaker = (name, delayMs) => async () => {
  await new FakeListChatModel({ responses: [name.repeat(4)], sleep: delayMs }).invoke("go");
  return {};
};

test("the text of a node and of its subgraph keeps its order", async () => {
  const subgraph = createSequentialGraph({ inner: createSpeaker("b", 1) }).compile();
  const outer = async (state) => {
    await createSpeaker("a", 1)();
    await subgraph.invoke(state);
    return createSpeaker("c", 1)();
  };
  const run = await runToEnd(createSequentialGraph({ outer, last: createSpeaker("d", 1) }));
  expect(getReplyText(run.getClientEvents({ sequential: true }))).toBe("aaaa\n\nbbbb\n\ncccc\n\ndddd");
});

test("parallel nodes have one message each", async () => {
  const speakTwice = (name) => async () => {
    await createSpeaker(name, 1)();
    await sleep(50);
    return createSpeaker(name, 1)();
  };
  const builder = new StateGraph(MessagesAnnotation).addNode({ a: speakTwice("a"), b: speakTwice("b") });
  const run = await runToEnd(builder.addEdge(START, "a").addEdge(START, "b"));
  expect(getReplyText(run.getClientEvents()).replaceAll("\n", "")).toMatch(/^(a{8}b{8}|b{8}a{8})$/);
});

test("a tool call has the model's name, id and input", async () => {
  const toolCalls = [{ id: "call_1", name: "weather", args: { city: "Oslo" } }];
  const model = () => ({ messages: [new AIMessage({ content: "", tool_calls: toolCalls })] });
  const tools = new ToolNode([createCityTool("weather", () => "sunny")]);
  const run = await runToEnd(createSequentialGraph({ model, tools }));
  expect(run.view().tools).toMatchObject([{ call: { name: "weather", id: "call_1" }, input: { city: "Oslo" } }]);
});
