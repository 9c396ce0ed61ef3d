// Every runtime loads this module, so it imports the client only on first use.
import type { AgentClient, RemoteAgent } from "../core/delegation.ts";
import { addDuration, type Duration } from "../core/duration.ts";
import { GraphportError } from "../core/errors.ts";
import { validateName } from "../core/ids.ts";
import { describeType, isPlainObject } from "../util/json.ts";
import { MAX_TIMEOUT_MS } from "../util/timers.ts";
import type { HeaderSource } from "./http-client.ts";

const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_MAX_RESPONSE_BYTES = 16 * 2 ** 20;
const MAX_NAME_LENGTH = 256;

export interface RemoteAgentOptions {
  /** Identifies the agent in errors and in stored calls. Default: the URL's host and path. */
  readonly name?: string;
  /** What `agentTool` tells the model about the agent. */
  readonly description?: string;
  /** Sent only to the URL's origin, and never stored. A function is called for each request. */
  readonly headers?: HeaderSource;
  /** The limit for one HTTP request, not for the call. Default: 30 s. */
  readonly timeout?: Duration;
  /** Default: 16 MiB. */
  readonly maxResponseBytes?: number;
}

/** Describes an agent that `ctx.callAgent` reaches over A2A. `url` is its base URL, or that of its card's .json file. */
export function remoteAgent(url: string | URL, options: RemoteAgentOptions = {}): RemoteAgent {
  const { description, headers, timeout = DEFAULT_TIMEOUT_MS, maxResponseBytes = DEFAULT_MAX_RESPONSE_BYTES } = options;
  const agentUrl = parseAgentUrl(url);
  const path = agentUrl.pathname.replace(/\/+$/, "");
  const defaultName = `${agentUrl.host}${path}`.slice(0, MAX_NAME_LENGTH);
  const name = validateName(options.name ?? defaultName, "`name` of remoteAgent");
  const timeoutMs = Math.min(addDuration(0, timeout, "`timeout` of remoteAgent"), MAX_TIMEOUT_MS);
  if (timeoutMs === 0) throw createOptionError("`timeout`", "more than 0");
  if (!(maxResponseBytes >= 1)) throw createOptionError("`maxResponseBytes`", "1 or more");
  if (headers !== undefined && typeof headers !== "function" && !isPlainObject(headers)) {
    throw createOptionError("`headers`", `a plain object or a function, not ${describeType(headers)}`);
  }
  let client: AgentClient | undefined;
  return {
    name,
    description,
    // A query may hold a key, so it is treated as a credential.
    url: `${agentUrl.origin}${path}`,
    hasCredentials: headers !== undefined || agentUrl.search !== "",
    async connect() {
      const { A2AAgentClient } = await import("./a2a-agent-client.ts");
      client ??= new A2AAgentClient({ url: agentUrl, headers, timeoutMs, maxResponseBytes });
      return client;
    },
  };
}

/** The errors do not quote `url`, which may contain a credential. */
function parseAgentUrl(url: string | URL): URL {
  const parsedUrl = URL.parse(url);
  if (!parsedUrl || !/^https?:$/.test(parsedUrl.protocol)) throw createOptionError("`url`", "an http or https URL");
  if (parsedUrl.username === "" && parsedUrl.password === "") return parsedUrl;
  throw createOptionError("`url`", "without a user name or password. Pass credentials in `headers`");
}

function createOptionError(option: string, expected: string): GraphportError {
  return new GraphportError("invalid_input", `${option} of remoteAgent must be ${expected}.`);
}
