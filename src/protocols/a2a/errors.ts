import type { ErrorCode, Failure } from "../../core/errors.ts";
import { type Logger, toFailure } from "../../core/logger.ts";
import type { ResponseHeaders } from "../../transport/http/index.ts";
import { type ErrorObject, InvalidParamsError, RpcError, type Violation } from "../../transport/jsonrpc/index.ts";

/** `rpcCode` is for JSON-RPC. `httpStatus` and `statusName`, a google.rpc.Code, are for REST and gRPC. */
const CODES_BY_REASON = {
  PARSE_ERROR: { rpcCode: -32700, httpStatus: 400, statusName: "INVALID_ARGUMENT" },
  INVALID_REQUEST: { rpcCode: -32600, httpStatus: 400, statusName: "INVALID_ARGUMENT" },
  METHOD_NOT_FOUND: { rpcCode: -32601, httpStatus: 405, statusName: "UNIMPLEMENTED" },
  INVALID_PARAMS: { rpcCode: -32602, httpStatus: 400, statusName: "INVALID_ARGUMENT" },
  INTERNAL_ERROR: { rpcCode: -32603, httpStatus: 500, statusName: "INTERNAL" },
  OVERLOADED: { rpcCode: -32603, httpStatus: 503, statusName: "UNAVAILABLE" },
  UNAVAILABLE: { rpcCode: -32603, httpStatus: 503, statusName: "UNAVAILABLE" },
  TASK_NOT_FOUND: { rpcCode: -32001, httpStatus: 404, statusName: "NOT_FOUND" },
  TASK_NOT_CANCELABLE: { rpcCode: -32002, httpStatus: 400, statusName: "FAILED_PRECONDITION" },
  PUSH_NOTIFICATION_NOT_SUPPORTED: { rpcCode: -32003, httpStatus: 400, statusName: "FAILED_PRECONDITION" },
  UNSUPPORTED_OPERATION: { rpcCode: -32004, httpStatus: 400, statusName: "FAILED_PRECONDITION" },
  CONTENT_TYPE_NOT_SUPPORTED: { rpcCode: -32005, httpStatus: 400, statusName: "INVALID_ARGUMENT" },
  EXTENSION_SUPPORT_REQUIRED: { rpcCode: -32008, httpStatus: 400, statusName: "FAILED_PRECONDITION" },
  VERSION_NOT_SUPPORTED: { rpcCode: -32009, httpStatus: 400, statusName: "FAILED_PRECONDITION" },
} as const;

type ErrorReason = keyof typeof CODES_BY_REASON;

/** An unlisted code maps to UNAVAILABLE if the failure is retryable, otherwise to INTERNAL_ERROR. */
const REASONS_BY_ERROR_CODE: Partial<Record<ErrorCode, ErrorReason>> = {
  invalid_input: "INVALID_PARAMS",
  invalid_state: "INVALID_PARAMS",
  limit_exceeded: "INVALID_PARAMS",
  not_found: "TASK_NOT_FOUND",
  finished: "UNSUPPORTED_OPERATION",
  overloaded: "OVERLOADED",
};

interface A2AErrorOptions {
  readonly violation?: Violation;
  /** Set if the task was stored before the call failed, so that the client can still retrieve it. */
  readonly taskId?: string;
  /** Overrides the reason's HTTP status. */
  readonly httpStatus?: number;
}

/** An A2A protocol error, serializable for every binding. */
export class A2AError extends Error {
  override readonly name = "A2AError";
  readonly reason: ErrorReason;
  readonly httpStatus: number;
  readonly taskId: string | undefined;
  readonly #violation: Violation | undefined;

  constructor(reason: ErrorReason, message: string, options: A2AErrorOptions = {}) {
    super(message);
    this.reason = reason;
    this.httpStatus = options.httpStatus ?? CODES_BY_REASON[reason].httpStatus;
    this.taskId = options.taskId;
    this.#violation = options.violation;
  }

  static fromFailure({ code, message, retryable }: Failure, taskId?: string): A2AError {
    const reason = REASONS_BY_ERROR_CODE[code] ?? (retryable ? "UNAVAILABLE" : "INTERNAL_ERROR");
    return new A2AError(reason, message, { taskId });
  }

  static fromRpcError({ code, message }: ErrorObject, violation?: Violation): A2AError {
    const reasons = Object.keys(CODES_BY_REASON) as ErrorReason[];
    const reason = reasons.find((candidate) => CODES_BY_REASON[candidate].rpcCode === code);
    return new A2AError(reason ?? "INTERNAL_ERROR", message, { violation });
  }

  /** The name of the error's google.rpc.Code. */
  get statusName(): (typeof CODES_BY_REASON)[ErrorReason]["statusName"] {
    return CODES_BY_REASON[this.reason].statusName;
  }

  get isRetryable(): boolean {
    return this.httpStatus === 503;
  }

  get responseHeaders(): ResponseHeaders | undefined {
    return this.isRetryable ? { "retry-after": "1" } : undefined;
  }

  toRpcError(): ErrorObject {
    return { code: CODES_BY_REASON[this.reason].rpcCode, message: this.message, data: this.#buildDetails() };
  }

  toRestBody(): object {
    const { httpStatus, statusName, message } = this;
    return { error: { code: httpStatus, status: statusName, message, details: this.#buildDetails() } };
  }

  #buildDetails(): object[] {
    const errorInfo = {
      "@type": "type.googleapis.com/google.rpc.ErrorInfo",
      reason: this.reason,
      domain: "a2a-protocol.org",
      metadata: this.taskId && { taskId: this.taskId },
    };
    if (!this.#violation) return [errorInfo];
    return [errorInfo, { "@type": "type.googleapis.com/google.rpc.BadRequest", fieldViolations: [this.#violation] }];
  }
}

/** Converts any thrown value to an error that is safe to send. An unexpected exception is only logged. */
export function toA2AError(error: unknown, logger: Logger): A2AError {
  if (error instanceof A2AError) return error;
  if (error instanceof InvalidParamsError) return A2AError.fromRpcError(error, error.violation);
  if (error instanceof RpcError) return A2AError.fromRpcError(error);
  return A2AError.fromFailure(toFailure(error, logger));
}
