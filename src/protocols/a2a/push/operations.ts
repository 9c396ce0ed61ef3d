import type { Subscription } from "../../../runtime/index.ts";
import type { SendRequest } from "../../../transport/a2a/wire.ts";
import { parseParams } from "../../../transport/jsonrpc/index.ts";
import type { CallContext } from "../call-context.ts";
import type { VersionCodec } from "../codecs/version-codec.ts";
import { A2AError } from "../errors.ts";
import type { A2AService } from "../service.ts";
import type { PushService } from "./push-service.ts";

interface PushOperationRequest {
  readonly operation: "createPushConfig" | "getPushConfig" | "listPushConfigs" | "deletePushConfig";
  readonly codec: VersionCodec;
  readonly params: unknown;
}

/** Validates the params, and returns the result in the JSON of the request's version. */
export async function dispatchPushOperation(
  service: A2AService,
  { operation, codec: { push: codec, version }, params }: PushOperationRequest,
  context: CallContext,
): Promise<object | null> {
  const push = requirePushService(service);
  switch (operation) {
    case "createPushConfig": {
      const request = parseParams(codec.createRequestSchema, params);
      const run = await service.getRun(request.taskId, context);
      return codec.encodeConfig(await push.createConfig(run, request, version));
    }
    case "getPushConfig": {
      const { taskId, id } = parseParams(codec.getRequestSchema, params);
      return codec.encodeConfig(await push.getConfig(await service.getRun(taskId, context), id));
    }
    case "listPushConfigs": {
      const request = parseParams(codec.listRequestSchema, params);
      return codec.encodeConfigPage(await push.listConfigs(await service.getRun(request.taskId, context), request));
    }
    case "deletePushConfig": {
      const { taskId, id } = parseParams(codec.deleteRequestSchema, params);
      await push.deleteConfig(await service.getRun(taskId, context), id);
      return codec.deleteResult;
    }
  }
}

/** Validates the push notification config that `request` has. */
export function parseSubscription(service: A2AService, codec: VersionCodec, request: SendRequest): Subscription {
  const push = requirePushService(service);
  const config = parseParams(codec.push.configSchema, request.configuration?.taskPushNotificationConfig);
  return push.toSubscription(config, codec.version, request.message.taskId);
}

function requirePushService({ push }: A2AService): PushService {
  if (push) return push;
  const message = "Push notifications are not enabled on this server. Subscribe to the task instead.";
  throw new A2AError("PUSH_NOTIFICATION_NOT_SUPPORTED", message);
}
