import type { Observer } from "../core/observer.ts";

/**
 * Every 1.x copy of `@opentelemetry/api` defines this global on its first registration, which is how the copies find
 * each other. Its public API can only tell whether an SDK is registered after loading, which would slow every start-up.
 * So the global's absence skips that import; its contents are never read.
 */
const API_GLOBAL_KEY = Symbol.for("opentelemetry.js.api.1");

async function importSpansIfRegistered(): Promise<typeof import("./spans.ts") | undefined> {
  return API_GLOBAL_KEY in globalThis ? import("./spans.ts") : undefined;
}

/** Returns an observer that creates spans, or `undefined` if no OpenTelemetry tracer provider is registered yet. */
export async function tracing(): Promise<Observer | undefined> {
  const spans = await importSpansIfRegistered();
  return spans?.hasTracerProvider() ? spans.createSpanObserver() : undefined;
}

/** Exports buffered spans. An SDK exports in batches, so it would lose the last batch when the process exits. */
export async function flushSpans(): Promise<void> {
  const spans = await importSpansIfRegistered();
  await spans?.flushTracerProvider();
}
