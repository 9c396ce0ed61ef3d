export { HIGH_WATER_MARK, WriteBuffer } from "../../util/write-buffer.ts";
export { encodeError, encodeNotification, encodeRequest, encodeResult, encodeResultPrefix } from "./encode.ts";
export {
  type ErrorObject,
  INTERNAL_ERROR,
  INVALID_PARAMS,
  INVALID_REQUEST,
  METHOD_NOT_FOUND,
  PARSE_ERROR,
  RpcError,
} from "./error.ts";
export {
  classifyMessage,
  type Id,
  INVALID_UTF8_MESSAGE,
  MAX_PAYLOAD_BYTES,
  parseJson,
  parseMessage,
  type RpcMessage,
  type RpcNotification,
  type RpcRequest,
  type RpcResponse,
} from "./message.ts";
export { InvalidParamsError, parseParams, toSingleLine, type Violation } from "./params.ts";
