import { GraphportError, hasCode } from "../../../core/errors.ts";
import { createId, isValidName } from "../../../core/ids.ts";
import type { Run, Runtime, Subscription } from "../../../runtime/index.ts";
import { InvalidParamsError, toSingleLine } from "../../../transport/jsonrpc/index.ts";
import { MAX_TIMEOUT_MS } from "../../../util/timers.ts";
import { A2AError } from "../errors.ts";
import type { ListPushConfigsRequest, PushConfig, PushConfigInput, PushConfigPage } from "./config.ts";
import type { PushOptions } from "./options.ts";
import { PushSender, type StoredPushConfig } from "./push-sender.ts";
import { TargetPolicy } from "./target-policy.ts";
import { WebhookClient } from "./webhook-client.ts";

const DEFAULT_TIMEOUT_MS = 15_000;
const DEFAULT_RETRY_PERIOD_MS = 24 * 3_600_000;

/** The subscription id of the config that has its task's id, which is not yet known when a message creates the task. */
const DEFAULT_SUBSCRIPTION_ID = "";

/** Stores push notification configs as subscriptions to their runs, and starts this process's delivery of them. */
export class PushService {
  readonly #policy: TargetPolicy;

  constructor(runtime: Runtime, options: PushOptions) {
    const { pushTimeoutMs = DEFAULT_TIMEOUT_MS, pushRetryPeriodMs = DEFAULT_RETRY_PERIOD_MS } = options;
    for (const [name, value] of Object.entries({ pushTimeoutMs, pushRetryPeriodMs })) {
      if (!(value > 0)) throw new GraphportError("invalid_input", `${name} must be a positive number, not ${value}.`);
    }
    this.#policy = new TargetPolicy(options.allowPushHosts);
    const client = new WebhookClient(this.#policy, Math.min(pushTimeoutMs, MAX_TIMEOUT_MS));
    runtime.startOutbox(new PushSender(client, pushRetryPeriodMs));
  }

  /** Throws if the config's URL is not allowed. A config with no `id` gets the id of its task. */
  toSubscription(config: PushConfigInput, version: string, taskId?: string): Subscription {
    const { id = DEFAULT_SUBSCRIPTION_ID, url, token, authentication } = config;
    const parsedUrl = new URL(url);
    if (!this.#policy.allowsUrl(parsedUrl)) {
      const description = `${parsedUrl.host} is not a public host, and the server does not allow it`;
      throw new InvalidParamsError({ field: "url", description });
    }
    const data = JSON.stringify({ version, url, token, authentication } satisfies StoredPushConfig);
    return { id: toSubscriptionId(id, taskId), data };
  }

  /** Replaces the config with the same id, if there is one. Its undelivered notifications go to the new URL. */
  async createConfig(run: Run, config: PushConfigInput, version: string): Promise<PushConfig> {
    const subscription = this.toSubscription({ ...config, id: config.id ?? createId() }, version, run.id);
    await putSubscription(run, subscription);
    return toPushConfig(run, subscription);
  }

  /** Without `id`, returns the config that has the task's id, or else the oldest. */
  async getConfig(run: Run, id: string | undefined): Promise<PushConfig> {
    const configs = await loadConfigs(run);
    const config = configs.find((candidate) => candidate.id === (id ?? run.id)) ?? (id ? undefined : configs[0]);
    if (config) return config;
    const suffix = id === undefined ? "" : ` with the id "${toSingleLine(id)}"`;
    throw new A2AError("TASK_NOT_FOUND", `Task "${run.id}" has no push notification config${suffix}.`);
  }

  /** A page token is the id of that page's first config. */
  async listConfigs(run: Run, { pageSize, pageToken }: ListPushConfigsRequest): Promise<PushConfigPage> {
    const configs = await loadConfigs(run);
    const startIndex = pageToken === undefined ? 0 : configs.findIndex(({ id }) => id === pageToken);
    if (startIndex === -1) {
      throw new InvalidParamsError({ field: "pageToken", description: "is invalid, or its config was deleted" });
    }
    const endIndex = startIndex + (pageSize || configs.length);
    return { configs: configs.slice(startIndex, endIndex), nextPageToken: configs[endIndex]?.id ?? "" };
  }

  /** Succeeds if the config does not exist, because the specification requires deletion to be idempotent. */
  async deleteConfig(run: Run, id: string): Promise<void> {
    if (isValidName(id)) await run.deleteSubscription(toSubscriptionId(id, run.id));
  }
}

export async function putSubscription(run: Run, subscription: Subscription): Promise<void> {
  try {
    await run.putSubscription(subscription);
  } catch (error) {
    if (!hasCode(error, "limit_exceeded")) throw error;
    const message = `Task "${run.id}" has the maximum number of push notification configs. Delete one first.`;
    throw new A2AError("INVALID_PARAMS", message);
  }
}

function toSubscriptionId(configId: string, taskId: string | undefined): string {
  return configId === taskId ? DEFAULT_SUBSCRIPTION_ID : configId;
}

async function loadConfigs(run: Run): Promise<PushConfig[]> {
  return (await run.listSubscriptions()).map((subscription) => toPushConfig(run, subscription));
}

function toPushConfig(run: Run, { id, data }: Subscription): PushConfig {
  const { url, token, authentication } = JSON.parse(data) as StoredPushConfig;
  return { id: id === DEFAULT_SUBSCRIPTION_ID ? run.id : id, taskId: run.id, url, token, authentication };
}
