import type { Cursor } from "../../../events/cursor.ts";
import type { OutboxMessage, OutboxSender, Run } from "../../../runtime/index.ts";
import type { VersionCodec } from "../codecs/version-codec.ts";
import { findCodec } from "../negotiation.ts";
import type { PushConfigInput } from "./config.ts";
import { listStreamEvents, listTaskSnapshots } from "./notifications.ts";
import type { WebhookClient } from "./webhook-client.ts";

/** The `data` of a subscription. */
export interface StoredPushConfig extends Omit<PushConfigInput, "id"> {
  /** The protocol version of the request that stored the config, which its notifications also have. */
  readonly version: string;
}

/** Converts a subscription's updates to the HTTP requests of A2A push notifications. */
export class PushSender implements OutboxSender {
  readonly retryPeriodMs: number;
  readonly #client: WebhookClient;

  constructor(client: WebhookClient, retryPeriodMs: number) {
    this.#client = client;
    this.retryPeriodMs = retryPeriodMs;
  }

  async *listMessages(
    run: Run,
    subscription: { data: string; cursor: Cursor | undefined },
  ): AsyncGenerator<OutboxMessage> {
    const config = JSON.parse(subscription.data) as StoredPushConfig;
    const codec = findCodec(config.version) as VersionCodec;
    const url = new URL(config.url);
    const commonHeaders = { "content-type": codec.push.notificationMediaType, ...buildCredentialHeaders(config) };
    const listNotifications = codec.push.notifiesWithTask ? listTaskSnapshots : listStreamEvents;
    let lastCursor = subscription.cursor ?? `before-${run.cursor}`;
    let countAfterCursor = 0;
    for await (const { payload, cursor } of listNotifications(run, subscription.cursor)) {
      lastCursor = cursor ?? lastCursor;
      countAfterCursor = cursor === undefined ? countAfterCursor + 1 : 0;
      // A repeated notification has the same id, so that a receiver does not append a chunk twice.
      const headers = { ...commonHeaders, "graphport-notification-id": `${run.id}/${lastCursor}/${countAfterCursor}` };
      const send = (signal: AbortSignal): Promise<void> =>
        this.#client.post({ url, headers, body: JSON.stringify(codec.encodePayload(payload)), signal });
      yield { cursor, send };
    }
  }
}

function buildCredentialHeaders({ token, authentication }: StoredPushConfig): Record<string, string> {
  const headers: Record<string, string> = {};
  if (authentication?.credentials) headers.authorization = `${authentication.scheme} ${authentication.credentials}`;
  if (token) headers["x-a2a-notification-token"] = token;
  return headers;
}
