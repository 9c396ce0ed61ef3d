import { vi } from "vitest";

const TIMEOUT_MS = 30_000;
const POLL_INTERVAL_MS = 10;

/** Polls `getValue` and resolves to its first truthy result. On failure, the error includes `describeCondition()`. */
export function waitUntil<T>(getValue: () => T | Promise<T>, describeCondition: () => string = () => String(getValue)) {
  return vi.waitUntil(getValue, { timeout: TIMEOUT_MS, interval: POLL_INTERVAL_MS }).catch((cause) => {
    throw new Error(`${cause.message}\nWaiting for ${describeCondition()}`, { cause });
  });
}
