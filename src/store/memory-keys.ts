import type { MemoryQuery } from "./store.ts";

/** Returns the range of UTF-8 keys that `query` selects. `start` is inclusive and `end` is exclusive. */
export function toMemoryKeyRange({ prefix, after }: MemoryQuery): { start: Buffer; end: Buffer } {
  const prefixBytes = Buffer.from(prefix);
  // No key sorts between `after` and `after` followed by NUL, and UTF-8 never contains the byte 0xff.
  const afterBytes = Buffer.from(after === undefined ? "" : `${after}\0`);
  return {
    start: afterBytes.compare(prefixBytes) > 0 ? afterBytes : prefixBytes,
    end: Buffer.concat([prefixBytes, Buffer.of(0xff)]),
  };
}

/** Returns the size that an entry adds to its principal's total, which is 0 if it has no value. */
export function getMemoryEntryBytes(key: string, value: string | undefined): number {
  return value === undefined ? 0 : Buffer.byteLength(key) + Buffer.byteLength(value);
}
