import { addAbortListener } from "node:events";
import type { State } from "../core/program.ts";
import { cloneDeep } from "./clone.ts";
import { Engine } from "./engine.ts";
import { InMemoryScope, type InvokeOptions } from "./in-memory-scope.ts";
import type { Plan } from "./plan.ts";

/** Runs a graph without a runtime: output is discarded, step results stay in memory, and questions throw. */
export async function invokeGraph(plan: Plan, update: unknown, options: InvokeOptions): Promise<State> {
  const { schema } = plan;
  const { signal } = options;
  signal?.throwIfAborted();
  const scope = new InMemoryScope(options);
  const initialUpdate = cloneDeep(schema.validateUpdate(update, "The caller of invoke()"));
  const state = schema.merge(schema.createInitialState(), [initialUpdate]);
  const result = new Engine(plan, scope, { state }).run();
  try {
    return await (signal ? raceWithSignal(result, signal) : result);
  } catch (error) {
    scope.abort(error);
    throw error;
  }
}

/** Rejects as soon as `signal` aborts, so that a node that ignores `ctx.signal` cannot delay the caller. */
async function raceWithSignal<T>(result: Promise<T>, signal: AbortSignal): Promise<T> {
  const { promise, resolve, reject } = Promise.withResolvers<T>();
  using _listener = addAbortListener(signal, () => reject(signal.reason));
  result.then(resolve, reject);
  return await promise;
}
