export type { Limits } from "../core/limits.ts";
export type { RunSummary, ThreadSummary } from "../store/store.ts";
export { resolveMode, resolveOptions, type Services } from "./execution/run-info.ts";
export type { Listing } from "./listing.ts";
export type { WatchEvent, Watcher } from "./log/run-subscription.ts";
export type { Run } from "./run.ts";
export { Runtime, type RuntimeOptions } from "./runtime.ts";
export type { Dispatcher, JobProcessor, JobQueue, RunJob } from "./scheduling/dispatch.ts";
export type { SendOptions, Thread } from "./thread.ts";
