import type { GraphportError } from "../core/errors.ts";

/** How long callers share a probe's result. This bounds the writes that unauthenticated readiness checks cause. */
const RESULT_TTL_MS = 1000;

const SMALL_PROBE_BYTES = 16;

/** A disk that has no room for a commit may still have room for a small probe. */
const LARGE_PROBE_BYTES = 2 ** 20;

/** Implements `assertWritable` with a real write. After a write has failed, only a large write counts as recovery. */
export class WriteProbe {
  readonly #writeBytes: (byteCount: number) => Promise<unknown>;
  #result: Promise<void> = Promise.resolve();
  /** By `performance.now()`. Infinite while a probe is running. */
  #resultExpiresAt = Number.NEGATIVE_INFINITY;
  #hasWriteFailed = false;

  /** `writeBytes` must commit `byteCount` incompressible bytes, replacing those of its previous call. */
  constructor(writeBytes: (byteCount: number) => Promise<unknown>) {
    this.#writeBytes = writeBytes;
  }

  assertWritable(): Promise<void> {
    if (performance.now() >= this.#resultExpiresAt) this.#result = this.#runProbe();
    return this.#result;
  }

  /** Records that a commit failed with `error`, so that the next check does not reuse an earlier result. */
  recordFailure(error: GraphportError): void {
    if (error.code === "store_failed") this.#hasWriteFailed = true;
    if (Number.isFinite(this.#resultExpiresAt)) this.#resultExpiresAt = Number.NEGATIVE_INFINITY;
  }

  async #runProbe(): Promise<void> {
    const byteCount = this.#hasWriteFailed ? LARGE_PROBE_BYTES : SMALL_PROBE_BYTES;
    this.#resultExpiresAt = Number.POSITIVE_INFINITY;
    try {
      await this.#writeBytes(byteCount);
      if (byteCount === LARGE_PROBE_BYTES) this.#hasWriteFailed = false;
    } catch (error) {
      this.recordFailure(error as GraphportError);
      throw error;
    } finally {
      this.#resultExpiresAt = performance.now() + RESULT_TTL_MS;
    }
  }
}
