// The layout of a hosted graph's long-term store in `Memory`. It is stored, so it must stay readable.
//
//   langgraph/item/<item id>                             an ItemRecord
//   langgraph/order/<namespace id>/<position>/<item id>  the item id, so that a namespace is read in insertion order
//   langgraph/namespace/<labels>:<namespace id>          a NamespaceRecord
//
// `Memory` has no transactions, so the item record is authoritative: it is written last and deleted first, and an order
// entry counts only if the record has its position. Ids are hashes, since LangGraph allows any text of any length.
import { hash } from "node:crypto";
import type { Memory } from "../core/memory.ts";
import type { Json } from "../util/json.ts";

export interface ItemAddress {
  readonly namespace: string[];
  readonly key: string;
}

export interface ItemRecord extends ItemAddress {
  /** The encoded value, or `null` for a tombstone, which hides a seeded item. */
  readonly value: Json;
  readonly position: string;
  readonly createdAt: number;
  readonly updatedAt: number;
  /** Whether the item overwrote a seeded one, whose index in search results it takes. */
  readonly replacesSeed?: boolean;
  /** The `index` argument of `put`. */
  readonly index?: false | string[];
  readonly embedding?: StoredEmbedding;
}

export interface StoredEmbedding {
  /** Identifies the model and the fields that produced `vectors`. */
  readonly fingerprint: string;
  /** Each is a Float32Array in base64. */
  readonly vectors: readonly string[];
}

interface NamespaceRecord {
  readonly namespace: string[];
  readonly position: string;
}

/** Bounds the concurrent reads of one scan. */
const MAX_PAGE_SIZE = 256;

/** Leaves room for the rest of a key, within the 1,024 characters that `Memory` allows. */
const MAX_LABELS_LENGTH = 900;

let lastPosition = 0;

/** Returns the time in microseconds as sortable text, greater than any earlier result in this process. */
export function createPosition(): string {
  lastPosition = Math.max(lastPosition + 1, Date.now() * 1000);
  return String(lastPosition).padStart(16, "0");
}

export function toItemId({ namespace, key }: ItemAddress): string {
  return hashJson([namespace, key]);
}

export function hashJson(value: unknown): string {
  return hash("sha256", JSON.stringify(value), "base64url").slice(0, 22);
}

export class ItemTable {
  readonly #memory: Memory;

  constructor(memory: Memory) {
    this.#memory = memory;
  }

  getRecord(itemId: string): Promise<ItemRecord | undefined> {
    return this.#memory.get<ItemRecord>(toItemKey(itemId));
  }

  /** A namespace stays listed after its last item is deleted, as in `InMemoryStore`. */
  async addNamespace(namespace: string[], position: string): Promise<void> {
    const key = toNamespacePrefix(namespace) + hashJson(namespace);
    if (!(await this.#memory.get(key))) await this.#memory.set(key, { namespace, position });
  }

  async insertRecord(record: ItemRecord): Promise<void> {
    await this.#memory.set(toOrderKey(record), toItemId(record));
    try {
      await this.#memory.set(toItemKey(toItemId(record)), record);
    } catch (error) {
      await this.deleteOrderEntry(record);
      throw error;
    }
  }

  async updateRecord(record: ItemRecord): Promise<void> {
    await this.#memory.set(toItemKey(toItemId(record)), record);
    // A concurrent run may have deleted the item since it was read.
    if (!(await this.#memory.get(toOrderKey(record)))) await this.#memory.set(toOrderKey(record), toItemId(record));
  }

  async deleteRecord(record: ItemRecord): Promise<void> {
    await this.#memory.delete(toItemKey(toItemId(record)));
    await this.deleteOrderEntry(record);
  }

  async deleteOrderEntry(record: ItemRecord): Promise<void> {
    await this.#memory.delete(toOrderKey(record));
    // A concurrent run may have written the item back.
    const current = await this.getRecord(toItemId(record));
    if (current?.position === record.position) await this.#memory.set(toOrderKey(record), toItemId(record));
  }

  /** Returns the namespaces that start with `prefix`, in the order of their creation. */
  async listNamespaces(prefix: readonly string[]): Promise<string[][]> {
    const pages = await Array.fromAsync(this.#readPages<NamespaceRecord>(toNamespacePrefix(prefix), MAX_PAGE_SIZE));
    return pages
      .flat()
      .map(({ value }) => value)
      .filter(({ namespace }) => prefix.every((label, index) => namespace[index] === label))
      .sort((left, right) => Number(left.position) - Number(right.position))
      .map(({ namespace }) => namespace);
  }

  /** Yields the records of `namespace` in insertion order, in pages that start at `pageSize` and double. */
  async *scanRecords(namespace: string[], pageSize: number): AsyncGenerator<ItemRecord[]> {
    for await (const entries of this.#readPages<string>(toOrderPrefix(namespace), pageSize)) {
      const records = await Promise.all(entries.map(({ value }) => this.getRecord(value)));
      yield records.filter((record, index): record is ItemRecord => {
        return record !== undefined && toOrderKey(record) === entries[index]?.key;
      });
    }
  }

  async *#readPages<Value>(prefix: string, firstPageSize: number): AsyncGenerator<{ key: string; value: Value }[]> {
    let after: string | undefined;
    for (let pageSize = Math.max(Math.ceil(firstPageSize), 1); ; pageSize *= 2) {
      const limit = Math.min(pageSize, MAX_PAGE_SIZE);
      const entries = await this.#memory.list<Value>({ prefix, after, limit });
      yield entries;
      if (entries.length < limit) return;
      after = entries.at(-1)?.key;
    }
  }
}

function toItemKey(itemId: string): string {
  return `langgraph/item/${itemId}`;
}

function toOrderPrefix(namespace: readonly string[]): string {
  return `langgraph/order/${hashJson(namespace)}/`;
}

function toOrderKey(record: ItemRecord): string {
  return `${toOrderPrefix(record.namespace)}${record.position}/${toItemId(record)}`;
}

/** LangGraph allows no colon and no NUL in a label. */
function toNamespacePrefix(namespace: readonly string[]): string {
  const labels = namespace.map((label) => `${label}:`).join("");
  return `langgraph/namespace/${labels.slice(0, MAX_LABELS_LENGTH).toWellFormed()}`;
}
