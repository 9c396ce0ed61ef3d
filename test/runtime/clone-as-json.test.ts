import { expect, test } from "vitest";
import { cloneAsJson } from "../../src/util/json.ts";

test("cloneAsJson returns a deep copy that equals a JSON round trip", () => {
  const value = { ...JSON.parse('{"__proto__":{"a":1}}'), zero: -0, absent: undefined, list: [{ b: null }] };
  const copy = cloneAsJson(value, "value");
  expect(copy).toStrictEqual(JSON.parse(JSON.stringify(value)));
  expect(Object.keys(copy)).toEqual(["__proto__", "zero", "list"]);
  expect(copy.list[0]).not.toBe(value.list[0]);
});

test("cloneAsJson rejects a large sparse array at its first hole", () => {
  const byId = ["first"];
  byId[900_000_000] = "last";
  expect(() => cloneAsJson({ byId }, "value")).toThrow("value.byId[1] is undefined, which JSON cannot hold.");
});
