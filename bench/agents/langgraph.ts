import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";

export default new StateGraph(MessagesAnnotation)
  .addNode("answer", ({ messages }) => ({
    messages: [{ role: "assistant", content: String(messages.at(-1)?.content).slice("echo ".length) }],
  }))
  .addEdge(START, "answer")
  .addEdge("answer", END)
  .compile();
