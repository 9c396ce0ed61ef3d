import { expect, test } from "vitest";
import { SortedList } from "../../src/store/memory/sorted-list.ts";

test("a SortedList agrees with a sorted array while it grows to many chunks and shrinks to none", () => {
  const list = new SortedList<number>((a, b) => a - b);
  const values = new Set<number>();
  const valueCount = 3000;
  // Each stride is coprime with `valueCount`, so it visits every value once.
  for (const [method, stride] of [
    ["add", 1237],
    ["delete", 1],
    ["add", 2999],
    ["delete", 701],
  ] as const) {
    for (let step = 1; step <= valueCount; step++) {
      const value = (step * stride) % valueCount;
      list[method](value);
      values[method](value);
      if (step % 250 !== 0) continue;
      const sorted = [...values].sort((a, b) => a - b);
      expect(list.size).toBe(sorted.length);
      for (const bound of [0, value, valueCount]) {
        const isInPrefix = (item: number) => item < bound;
        const prefix = sorted.filter(isInPrefix);
        expect(list.countPrefix(isInPrefix)).toBe(prefix.length);
        expect([...list.iteratePrefix(isInPrefix)]).toEqual(prefix);
        expect([...list.iteratePrefixReversed(isInPrefix)]).toEqual(prefix.toReversed());
        expect([...list.iterateAfterPrefix(isInPrefix)]).toEqual(sorted.slice(prefix.length));
      }
    }
  }
});
