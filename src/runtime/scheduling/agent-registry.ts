import type { Agent } from "../../core/agent.ts";
import { type CallTarget, isCallTarget, isRemoteAgent, type RemoteAgent } from "../../core/delegation.ts";
import { GraphportError } from "../../core/errors.ts";
import { validateName } from "../../core/ids.ts";
import { describeType } from "../../util/json.ts";
import { StateReader } from "./state-upgrade.ts";

const MAX_UNLISTED_AGENTS = 1000;

export interface RegisteredAgent {
  readonly agent: Agent;
  readonly stateReader: StateReader;
}

/** The runtime's own agent, and every agent that is reachable from it through `agents`. */
export class AgentRegistry {
  readonly root: RegisteredAgent;
  readonly #localAgents = new Map<string, RegisteredAgent>();
  readonly #remoteAgents = new Map<string, RemoteAgent>();
  /** Remote agents that were called without being in `agents`, kept for their options and their cached cards. */
  readonly #unlistedAgents = new Map<string, RemoteAgent>();
  readonly #createRemoteAgent: (url: string) => RemoteAgent;

  constructor(root: Agent, createRemoteAgent: (url: string) => RemoteAgent) {
    this.#createRemoteAgent = createRemoteAgent;
    this.root = this.#addAgent(root);
  }

  /** Returns `undefined` if a deploy has removed the agent. Without `name`, returns the runtime's own agent. */
  findAgent(name: string | undefined): RegisteredAgent | undefined {
    return name === undefined ? this.root : this.#localAgents.get(name);
  }

  getAgent(name: string | undefined): RegisteredAgent {
    const registeredAgent = this.findAgent(name);
    if (registeredAgent) return registeredAgent;
    throw new GraphportError("graph_changed", `The agent "${name}" is no longer in \`agents\`.`);
  }

  /** An agent that is not in `agents` is called with no credentials. */
  getRemoteAgent(name: string, url: string): RemoteAgent {
    const key = toRemoteKey(name, url);
    const knownAgent = this.#remoteAgents.get(key) ?? this.#unlistedAgents.get(key);
    return knownAgent ?? this.#addUnlistedAgent(key, this.#createRemoteAgent(url));
  }

  /** Throws unless a process that has only the stored call could continue a call to `target`. */
  assertCallable(target: CallTarget): void {
    if (isRemoteAgent(target) && !target.hasCredentials) {
      this.#addUnlistedAgent(toRemoteKey(target.name, target.url), target);
      return;
    }
    const isListed = isRemoteAgent(target)
      ? this.#remoteAgents.get(toRemoteKey(target.name, target.url)) === target
      : this.#localAgents.get(target.name)?.agent.program === target.program;
    if (isListed) return;
    const remedy = `Add it to \`agents\` of "${this.root.agent.name}", so that the call can continue after a restart.`;
    throw new GraphportError("invalid_graph", `The agent "${target.name}" cannot be called. ${remedy}`);
  }

  #addUnlistedAgent(key: string, remoteAgent: RemoteAgent): RemoteAgent {
    if (this.#unlistedAgents.size >= MAX_UNLISTED_AGENTS) this.#unlistedAgents.clear();
    this.#unlistedAgents.set(key, remoteAgent);
    return remoteAgent;
  }

  #addAgent(agent: Agent): RegisteredAgent {
    const existing = this.#localAgents.get(validateName(agent.name, "An agent's name"));
    if (existing?.agent.program === agent.program) return existing;
    if (existing) throw createDuplicateNameError(agent.name);
    const registeredAgent = { agent, stateReader: new StateReader(agent) };
    this.#localAgents.set(agent.name, registeredAgent);
    const { agents = [] } = agent;
    if (!Array.isArray(agents)) throw createEntryError(agent, agents);
    for (const child of agents as NonNullable<Agent["agents"]>) {
      if (!isCallTarget(child)) throw createEntryError(agent, child);
      if (!isRemoteAgent(child)) this.#addAgent(child);
      else if (this.#remoteAgents.getOrInsert(toRemoteKey(child.name, child.url), child) !== child) {
        throw createDuplicateNameError(child.name);
      }
    }
    return registeredAgent;
  }
}

function toRemoteKey(name: string, url: string): string {
  return `${url} ${name}`;
}

function createDuplicateNameError(name: string): GraphportError {
  return new GraphportError("invalid_graph", `Two agents in \`agents\` have the name "${name}".`);
}

function createEntryError({ name }: Agent, value: unknown): GraphportError {
  const expected = "an array of the results of agent() or remoteAgent()";
  return new GraphportError(
    "invalid_graph",
    `\`agents\` of "${name}" must be ${expected}, but has ${describeType(value)}.`,
  );
}
