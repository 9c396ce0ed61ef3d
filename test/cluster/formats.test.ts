import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { postgresStore } from "../../src/store/postgres/index.ts";
import { connectStore } from "../store/contract.ts";
import { expectFixtureData, writeFixtureData } from "../store/fixture-data.ts";
import { createEmptyDatabase, runSql } from "../support/postgres.ts";

const FIXTURE_DIRECTORY = join(import.meta.dirname, "fixtures");
const SCHEMA_PLACEHOLDER = "@schema";

/** Returns plain SQL without psql meta-commands, with the schema's name replaced by a placeholder. */
function dumpSchema(schema: string) {
  const args = ["--schema", schema, "--inserts", "--no-owner", process.env.TEST_DATABASE_URL];
  const dump = execFileSync("pg_dump", args, { encoding: "utf8" });
  return dump.replace(/^\\.*/gm, "").replaceAll(schema, SCHEMA_PLACEHOLDER);
}

test("the current format round-trips the fixture data, and every earlier format has a fixture", async () => {
  const { url, schema } = createEmptyDatabase();
  await writeFixtureData(postgresStore(url));
  const [{ format: currentFormat }] = await runSql(`SELECT format FROM ${schema}.graphport_format`);
  if (process.env.WRITE_FIXTURE) {
    writeFileSync(join(FIXTURE_DIRECTORY, `format-${currentFormat}.sql.gz`), gzipSync(dumpSchema(schema)));
  }
  await expectFixtureData(postgresStore(url));
  for (let format = 1; format < currentFormat; format++) {
    expect(readdirSync(FIXTURE_DIRECTORY)).toContain(`format-${format}.sql.gz`);
  }
});

test.each(readdirSync(FIXTURE_DIRECTORY))("%s opens without data loss, and its runs resume", async (fileName) => {
  const { url, schema } = createEmptyDatabase();
  const dump = gunzipSync(readFileSync(join(FIXTURE_DIRECTORY, fileName))).toString();
  await runSql(dump.replaceAll(SCHEMA_PLACEHOLDER, schema));
  await expectFixtureData(postgresStore(url));
  const connection = await connectStore(postgresStore(url), "keeper");
  expect(await connection.findRunIdByKey("ann", "api\nkey")).toBeDefined();
  expect(await connection.findRunIdByKey("ann", "key")).toBeUndefined();
});
