import type { KeyObject } from "node:crypto";
import type { JsonObject } from "../../util/json.ts";
import type { PushOptions } from "./push/options.ts";

/** A protocol extension that the agent implements. */
export interface Extension {
  readonly uri: string;
  readonly description?: string;
  /** If true, a request that does not list `uri` in `A2A-Extensions` is rejected. */
  readonly required?: boolean;
  readonly params?: JsonObject;
}

/** The optional features, and the agent card fields that do not come from the agent's definition. */
export interface A2AOptions extends PushOptions {
  /** Also serves gRPC, on the same port. Default: false. */
  readonly grpc?: boolean;
  /** A private key, in PEM or parsed, with which the 1.0 agent cards are signed. Default: none. */
  readonly cardKey?: string | Buffer | KeyObject;
  readonly provider?: { readonly organization: string; readonly url: string };
  readonly documentationUrl?: string;
  readonly iconUrl?: string;
  readonly extensions?: readonly Extension[];
}
