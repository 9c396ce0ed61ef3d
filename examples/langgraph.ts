// A LangGraph.js graph with no dependency on graphport. Run it with: graphport chat examples/langgraph.ts
import { END, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";

const createReplyUpdate = (content: string) => ({ messages: [{ role: "assistant", content }] });

export const graph = new StateGraph(MessagesAnnotation)
  .addNode("draft", ({ messages }) => createReplyUpdate(`Draft: "${messages.at(-1)?.text}"\n`))
  .addNode("send", () => {
    // The run waits here, across restarts, until the caller answers.
    const recipient: string = interrupt("Who should get it?");
    return createReplyUpdate(`Sent to ${recipient}.`);
  })
  .addEdge(START, "draft")
  .addEdge("draft", "send")
  .addEdge("send", END)
  .compile();
