/** A chunk that grows past this length is split, which bounds the items that one insertion or deletion moves. */
const MAX_CHUNK_LENGTH = 512;

/** Must be true for the items at the start of a list, and false for the rest. */
type PrefixPredicate<Item> = (item: Item) => boolean;

/** A list that is kept sorted. `compare` must return 0 only for the same item, and not change while it is listed. */
export class SortedList<Item> {
  /** No chunk is empty. */
  readonly #chunks: Item[][] = [];
  readonly #compare: (a: Item, b: Item) => number;
  #size = 0;

  constructor(compare: (a: Item, b: Item) => number) {
    this.#compare = compare;
  }

  get size(): number {
    return this.#size;
  }

  add(item: Item): void {
    const { chunkIndex, chunk, index } = this.#findBoundary((other) => this.#compare(other, item) < 0);
    if (this.#size === 0) this.#chunks.push(chunk);
    this.#size++;
    chunk.splice(index, 0, item);
    if (chunk.length > MAX_CHUNK_LENGTH) this.#chunks.splice(chunkIndex + 1, 0, chunk.splice(MAX_CHUNK_LENGTH / 2));
  }

  /** `item` must be in the list. */
  delete(item: Item): void {
    const { chunkIndex, chunk, index } = this.#findBoundary((other) => this.#compare(other, item) < 0);
    this.#size--;
    chunk.splice(index, 1);
    if (chunk.length === 0) this.#chunks.splice(chunkIndex, 1);
  }

  /** Counts the items for which `isInPrefix` is true. */
  countPrefix(isInPrefix: PrefixPredicate<Item>): number {
    const { chunkIndex, index } = this.#findBoundary(isInPrefix);
    return this.#chunks.slice(0, chunkIndex).reduce((count, chunk) => count + chunk.length, index);
  }

  /** Yields the items for which `isInPrefix` is true, in ascending order. */
  *iteratePrefix(isInPrefix: PrefixPredicate<Item>): Generator<Item, undefined> {
    for (const item of this.iterateAfterPrefix(() => false)) {
      if (!isInPrefix(item)) return;
      yield item;
    }
  }

  /** Yields the items for which `isInPrefix` is true, in descending order. */
  *iteratePrefixReversed(isInPrefix: PrefixPredicate<Item>): Generator<Item, undefined> {
    const { chunkIndex, chunk, index } = this.#findBoundary(isInPrefix);
    yield* chunk.slice(0, index).reverse();
    for (const earlierChunk of this.#chunks.slice(0, chunkIndex).reverse()) yield* earlierChunk.toReversed();
  }

  /** Yields the items for which `isInPrefix` is false, in ascending order. */
  *iterateAfterPrefix(isInPrefix: PrefixPredicate<Item>): Generator<Item, undefined> {
    const { chunkIndex, chunk, index } = this.#findBoundary(isInPrefix);
    yield* chunk.slice(index);
    for (const laterChunk of this.#chunks.slice(chunkIndex + 1)) yield* laterChunk;
  }

  /** Locates the first item after the prefix, or else the end of the last chunk. An empty list gets a new chunk. */
  #findBoundary(isInPrefix: PrefixPredicate<Item>): { chunkIndex: number; chunk: Item[]; index: number } {
    const prefixChunkCount = findPrefixLength(this.#chunks, (chunk) => isInPrefix(chunk.at(-1) as Item));
    const chunkIndex = Math.max(0, Math.min(prefixChunkCount, this.#chunks.length - 1));
    const chunk = this.#chunks[chunkIndex] ?? [];
    return { chunkIndex, chunk, index: findPrefixLength(chunk, isInPrefix) };
  }
}

/** A binary search. */
function findPrefixLength<Item>(items: readonly Item[], isInPrefix: PrefixPredicate<Item>): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isInPrefix(items[middle] as Item)) low = middle + 1;
    else high = middle;
  }
  return low;
}
