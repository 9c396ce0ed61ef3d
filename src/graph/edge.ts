import type { Target } from "../core/program.ts";
import { createArgumentError } from "./errors.ts";

export const START = "__start__";
export const END = "__end__";

/** One task of a fan-out, created by the `send` argument of a router. */
export interface Send<Name extends string = string> extends Target {
  readonly node: Name;
  readonly payload: unknown;
}

/** A router with its types erased. `targets` is set by `route`. */
export interface AnyRouter {
  (state: unknown, send: (node: string, payload?: unknown) => Send): unknown;
  readonly targets?: readonly string[];
}

type Destination<Name extends string> = Name | Send<Name>;

/** Declares the possible targets of `router`, which are used for validation, drawing and the scheduling of joins. */
export function route<
  const Name extends string,
  S,
  SendFunction,
  const Result extends Destination<Name> | readonly Destination<Name>[],
>(
  targets: readonly Name[],
  router: (state: S, send: SendFunction) => Result,
): ((state: S, send: SendFunction) => NoInfer<Result>) & { readonly targets: readonly NoInfer<Name>[] } {
  if (!Array.isArray(targets)) throw createArgumentError('route(): "targets" must be an array', targets);
  if (typeof router !== "function") throw createArgumentError('route(): "router" must be a function', router);
  return Object.assign((state: S, send: SendFunction) => router(state, send), { targets });
}

/** Formats a node name for an error message. */
export function formatNodeName(name: string): string {
  if (name === START) return "START";
  return name === END ? "END" : `"${name}"`;
}
