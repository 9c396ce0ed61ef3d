import { expect, test } from "vitest";
import { connectStore, createCommit, createIncompressibleText, type StoreFactory } from "./helpers.ts";

export function defineMemoryTests(createStore: StoreFactory) {
  const scope = { principal: "ann", scope: "" };
  const entry = { ...scope, key: "k" };
  const limits = { maxBytes: 100_000 };

  test("memory is set, replaced and deleted, and is isolated by agent, principal and scope", async () => {
    const store = await createStore();
    const connection = await connectStore(store);
    for (const value of ["1", '"é"']) {
      expect(await connection.writeMemory(entry, value, limits)).toBe(true);
      expect(await (await connectStore(store)).readMemory(entry)).toBe(value);
    }
    for (const [reader, overrides] of [
      [await connectStore(store, "other"), {}],
      [connection, { principal: "bob" }],
      [connection, { scope: "child" }],
    ] as const) {
      expect(await reader.readMemory({ ...entry, ...overrides })).toBeUndefined();
      expect(await reader.listMemory({ ...scope, ...overrides, prefix: "", limit: 10 })).toEqual([]);
      expect(await reader.writeMemory({ ...entry, ...overrides }, undefined, limits)).toBe(true);
    }
    expect(await connection.readMemory(entry)).toBe('"é"');
    await connection.writeMemory(entry, undefined, limits);
    expect(await connection.readMemory(entry)).toBeUndefined();
  });

  test("writeMemory limits the UTF-8 size of a principal's keys and values in all scopes", async () => {
    const connection = await connectStore(await createStore());
    const write = (overrides, value, maxBytes = 12) =>
      connection.writeMemory({ ...entry, ...overrides }, value, { maxBytes });
    expect(await write({ key: "€" }, '"€"')).toBe(true);
    expect([await write({ scope: "child" }, "1234"), await write({ scope: "child" }, "123")]).toEqual([false, true]);
    expect([await write({ key: "€" }, '"€x"'), await write({ key: "€" }, "12345")]).toEqual([false, true]);
    expect(await write({ principal: "bob" }, "12345678901")).toBe(true);
    // Under a lowered limit, a write that frees space still succeeds.
    expect([await write({ key: "€" }, "1", 1), await write({ scope: "child" }, undefined, 1)]).toEqual([true, true]);
    expect([await write({}, "12345678"), await connection.readMemory(entry), await write({}, "1234567")]).toEqual([
      false,
      undefined,
      true,
    ]);
  });

  test("concurrent writes cannot exceed maxBytes together", async () => {
    const store = await createStore();
    const connections = [await connectStore(store), await connectStore(store)];
    const writes = [..."abcdefghij"].map((key, index) =>
      connections[index % 2].writeMemory({ ...scope, key }, "1", { maxBytes: 6 }),
    );
    expect((await Promise.all(writes)).filter(Boolean)).toHaveLength(3);
  });

  test("listMemory sorts by UTF-8 bytes, and applies the prefix and pagination to any key", async () => {
    const connection = await connectStore(await createStore());
    const long = `b${createIncompressibleText(1022)}`;
    const keys = [
      "",
      "%",
      "A",
      "a",
      "a\0",
      "a_",
      "ab",
      "a\uffff",
      "a😀",
      `${long}1`,
      `${long}2`,
      `${long}3`,
      "\ufeffc",
    ];
    for (const key of keys.toReversed()) await connection.writeMemory({ ...scope, key }, JSON.stringify(key), limits);
    const list = (query) => connection.listMemory({ ...scope, prefix: "", limit: 100, ...query });
    const listKeys = async (query) => (await list(query)).map(({ key }) => key);
    expect(await list({})).toEqual(keys.map((key) => ({ key, value: JSON.stringify(key) })));
    for (const [index, after] of keys.entries()) {
      expect(await listKeys({ after, limit: 2 })).toEqual(keys.slice(index + 1, index + 3));
      expect(await listKeys({ prefix: after })).toEqual(keys.filter((key) => key.startsWith(after)));
    }
    expect(await listKeys({ prefix: "a", after: "%", limit: 1 })).toEqual(["a"]);
    expect(await listKeys({ prefix: "a", after: "b" })).toEqual([]);
  });

  test("memory outlives threads, and erasePrincipal deletes it and resets its size", async () => {
    const connection = await connectStore(await createStore());
    await connection.append([createCommit(0)]);
    for (const principal of ["ann", "bob"]) await connection.writeMemory({ ...entry, principal }, "1", { maxBytes: 2 });
    expect([await connection.prune(2000), await connection.readMemory(entry)]).toEqual([1, "1"]);
    expect([await connection.erasePrincipal("ann"), await connection.readMemory(entry)]).toEqual([0, undefined]);
    expect(await connection.readMemory({ ...entry, principal: "bob" })).toBe("1");
    expect(await connection.writeMemory({ ...entry, key: "x" }, "1", { maxBytes: 2 })).toBe(true);
  });
}
