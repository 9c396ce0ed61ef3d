/** Every code, and whether the same request may succeed later. */
const RETRYABLE = {
  invalid_input: false,
  invalid_graph: false,
  invalid_state: false,
  duplicate_key: false,
  not_found: false,
  not_allowed: false,
  unsupported: false,
  finished: false,
  rejected: false,
  cancelled: false,
  graph_changed: false,
  step_limit: false,
  limit_exceeded: false,
  crashed: false,
  store_incompatible: false,
  store_damaged: false,
  failed: false,
  internal: false,
  busy: true,
  overloaded: true,
  timeout: true,
  unavailable: true,
  store_failed: true,
} as const;

export type ErrorCode = keyof typeof RETRYABLE;

/** The part of an error that a caller may see. */
export interface Failure {
  readonly code: ErrorCode;
  readonly message: string;
  readonly retryable: boolean;
}

// A global CLI and the user's module may each load their own copy of this class.
const BRAND = Symbol.for("graphport.error");

/** An error whose message is meant for the caller. Any other exception's text goes only to the log. */
export class GraphportError extends Error implements Failure {
  override readonly name = "GraphportError";
  readonly code: ErrorCode;
  readonly retryable: boolean;

  constructor(code: ErrorCode, message: string, options: { retryable?: boolean; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.retryable = options.retryable ?? RETRYABLE[code] ?? false;
  }

  get [BRAND](): true {
    return true;
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return typeof value === "object" && value !== null && BRAND in value;
  }
}

export function toGraphportError({ code, message, retryable }: Failure): GraphportError {
  return new GraphportError(code, message, { retryable });
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): boolean {
  return error instanceof GraphportError && codes.includes(error.code);
}

export function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(RETRYABLE, code);
}
