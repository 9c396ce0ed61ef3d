import { getMemoryEntryBytes, toMemoryKeyRange } from "../memory-keys.ts";
import type { MemoryEntry, MemoryKey, MemoryQuery } from "../store.ts";
import { SortedList } from "./sorted-list.ts";

interface EntryRecord {
  readonly keyBytes: Buffer;
  readonly value: string;
}

/** One principal's long-term memory with one agent. */
export class MemoryEntries {
  readonly #entriesByScope = new Map<string, SortedList<EntryRecord>>();
  #totalBytes = 0;

  read(key: MemoryKey): string | undefined {
    return this.#findEntry(key)?.value;
  }

  write(key: MemoryKey, value: string | undefined, { maxBytes }: { readonly maxBytes: number }): boolean {
    const previous = this.#findEntry(key);
    const addedBytes = getMemoryEntryBytes(key.key, value) - getMemoryEntryBytes(key.key, previous?.value);
    if (addedBytes > 0 && this.#totalBytes + addedBytes > maxBytes) return false;
    this.#totalBytes += addedBytes;
    const entries = this.#entriesByScope.getOrInsertComputed(
      key.scope,
      () => new SortedList((a, b) => a.keyBytes.compare(b.keyBytes)),
    );
    if (previous) entries.delete(previous);
    if (value !== undefined) entries.add({ keyBytes: Buffer.from(key.key), value });
    return true;
  }

  list(query: MemoryQuery): MemoryEntry[] {
    const { start, end } = toMemoryKeyRange(query);
    return this.#listFrom(query.scope, start, query.limit)
      .filter(({ keyBytes }) => keyBytes.compare(end) < 0)
      .map(({ keyBytes, value }) => ({ key: keyBytes.toString(), value }));
  }

  #findEntry({ scope, key }: MemoryKey): EntryRecord | undefined {
    const keyBytes = Buffer.from(key);
    return this.#listFrom(scope, keyBytes, 1).find((entry) => entry.keyBytes.equals(keyBytes));
  }

  #listFrom(scope: string, start: Buffer, limit: number): EntryRecord[] {
    const entries = this.#entriesByScope.get(scope);
    if (!entries) return [];
    return entries
      .iterateAfterPrefix(({ keyBytes }) => keyBytes.compare(start) < 0)
      .take(limit)
      .toArray();
  }
}
