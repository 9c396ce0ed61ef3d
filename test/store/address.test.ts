import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseAddress } from "../../src/store/postgres/address.ts";

test.each([
  ["postgresql://me:p%40ss@db:6543/app", { user: "me", password: "p@ss", host: "db", port: 6543, database: "app" }],
  ["postgres://me@[::1]/app?schema=mine", { host: "::1", database: "app" }],
  ["postgres://me@/app?host=/run/postgresql", { user: "me", host: "/run/postgresql" }],
  ["postgres://%2Frun%2Fpostgresql/app", { host: "/run/postgresql" }],
  ["postgres://db/app?sslmode=require", { ssl: {} }],
  ["postgres://db/app?sslrootcert=system", { ssl: {} }],
  ["postgres://db/app?sslmode=no-verify", { ssl: { rejectUnauthorized: false } }],
  ["postgres://db/app?sslmode=require&uselibpqcompat=true", { ssl: { rejectUnauthorized: false } }],
])("%s configures pg as expected, without a warning", (url, expected) => {
  const emitWarning = vi.spyOn(process, "emitWarning");
  onTestFinished(() => emitWarning.mockRestore());
  const client = new pg.Client(parseAddress(url).buildClientConfig({}));
  for (const [name, value] of Object.entries(expected)) expect(client[name]).toEqual(value);
  expect(emitWarning).not.toHaveBeenCalled();
});
