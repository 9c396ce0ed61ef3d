// `graphport` exports this module, so it imports only types from the rest of src/tools.
import * as v from "valibot";
import { getText, type Part } from "../core/content.ts";
import { type AgentReply, type CallTarget, isCallTarget } from "../core/delegation.ts";
import { GraphportError } from "../core/errors.ts";
import { describeType } from "../util/json.ts";
import type { Tool, ToolDefinition } from "./tool.ts";

interface AgentToolInput {
  readonly message: string;
}

export interface AgentToolOptions extends Pick<ToolDefinition<AgentToolInput>, "approval" | "preview"> {
  /** Tells the model when to call the agent. Default: the agent's description. */
  readonly description?: string;
}

const MESSAGE_DESCRIPTION = "The complete request. The agent sees neither this conversation nor earlier calls.";

/** Creates a tool that calls `target` with `ctx.callAgent`, and returns its reply to the model. */
export function agentTool(target: CallTarget, options: AgentToolOptions = {}): Tool {
  if (!isCallTarget(target)) {
    const message = `agentTool takes the result of agent() or remoteAgent(), not ${describeType(target)}.`;
    throw new GraphportError("invalid_graph", message);
  }
  const definition: ToolDefinition<AgentToolInput> = {
    description: options.description ?? target.description ?? `Sends a request to the agent "${target.name}".`,
    input: v.object({ message: v.string() }),
    jsonSchema: {
      type: "object",
      properties: { message: { type: "string", description: MESSAGE_DESCRIPTION } },
      required: ["message"],
    },
    approval: options.approval,
    preview: options.preview,
    async run({ message }, ctx, { attach }) {
      const reply = await ctx.callAgent("agent", target, message);
      attach(...reply.artifacts.flatMap(({ parts }) => parts.filter(({ type }) => type === "file")));
      return formatReply(reply) || "The agent finished, and its reply has no text.";
    },
  };
  return definition as Tool;
}

/** Joins the reply's text with the text and data of its artifacts. A remote agent's text may repeat an artifact's. */
function formatReply({ text, artifacts }: AgentReply): string {
  const artifactTexts = artifacts.map(({ parts }) => getText(parts)).filter(Boolean);
  const texts = text === artifactTexts.join("\n") ? [text] : [text, ...artifactTexts];
  const data = artifacts.flatMap(({ parts }) => parts.map(formatData));
  return [...texts, ...data].filter(Boolean).join("\n\n");
}

function formatData(part: Part): string {
  return part.type === "data" ? JSON.stringify(part.data) : "";
}
