import * as types from "@a2a-js/sdk";
import { A2AService as definition } from "@a2a-js/sdk/server/grpc";
import { BinaryReader } from "@bufbuild/protobuf/wire";

/** Converts the messages of one method between Protocol Buffers and the JSON of A2A 1.0. */
export interface MethodCodec {
  readonly decodeRequest: (message: Buffer) => unknown;
  readonly encodeResponse: (json: unknown) => Uint8Array;
}

interface MethodDefinition<Request, Response> {
  readonly path: string;
  requestDeserialize(message: Buffer): Request;
  responseSerialize(response: Response): Buffer;
}

const utf8Decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export const METHOD_CODECS_BY_PATH: ReadonlyMap<string, MethodCodec> = new Map([
  createEntry(definition.sendMessage, types.SendMessageRequest, types.SendMessageResponse),
  createEntry(definition.sendStreamingMessage, types.SendMessageRequest, types.StreamResponse),
  createEntry(definition.getTask, types.GetTaskRequest, types.Task),
  createEntry(definition.listTasks, types.ListTasksRequest, types.ListTasksResponse),
  createEntry(definition.cancelTask, types.CancelTaskRequest, types.Task),
  createEntry(definition.subscribeToTask, types.SubscribeToTaskRequest, types.StreamResponse),
  createEntry(
    definition.createTaskPushNotificationConfig,
    types.TaskPushNotificationConfig,
    types.TaskPushNotificationConfig,
  ),
  createEntry(
    definition.getTaskPushNotificationConfig,
    types.GetTaskPushNotificationConfigRequest,
    types.TaskPushNotificationConfig,
  ),
  createEntry(
    definition.listTaskPushNotificationConfigs,
    types.ListTaskPushNotificationConfigsRequest,
    types.ListTaskPushNotificationConfigsResponse,
  ),
  createEntry(definition.deleteTaskPushNotificationConfig, types.DeleteTaskPushNotificationConfigRequest, {
    fromJSON: () => ({}),
  }),
  createEntry(definition.getExtendedAgentCard, types.GetExtendedAgentCardRequest, types.AgentCard),
]);

function createEntry<Request, Response>(
  method: MethodDefinition<Request, Response>,
  requestType: { toJSON(request: Request): unknown },
  responseType: { fromJSON(json: unknown): Response },
): [string, MethodCodec] {
  const codec: MethodCodec = {
    decodeRequest: (message) => requestType.toJSON(method.requestDeserialize(createStrictReader(message))),
    encodeResponse: (json) => method.responseSerialize(responseType.fromJSON(json)),
  };
  return [method.path, codec];
}

/** The generated decoders take a reader in place of a buffer. Their own would replace invalid UTF-8 with U+FFFD. */
function createStrictReader(message: Buffer): Buffer {
  return new BinaryReader(message, (bytes) => utf8Decoder.decode(bytes)) as unknown as Buffer;
}
