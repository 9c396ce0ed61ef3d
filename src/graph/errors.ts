import { GraphportError } from "../core/errors.ts";
import { describeType } from "../util/json.ts";

export function createGraphError(message: string): GraphportError {
  return new GraphportError("invalid_graph", message);
}

/** Reports an argument of the wrong type from an untyped caller. `requirement` states the expected type. */
export function createArgumentError(requirement: string, actual: unknown): GraphportError {
  return createGraphError(`${requirement}, not ${describeType(actual)}.`);
}
