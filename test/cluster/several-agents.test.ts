import { expect, test } from "vitest";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { spawnCli, startServer } from "../support/cli.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { createTempProject } from "../support/project.ts";

test("one worker executes the tasks of several modules", async () => {
  const buildSource = (name) => `export default () => "${name} " + process.pid;`;
  const cwd = createTempProject({ "a.ts": buildSource("a"), "b.ts": buildSource("b") });
  const options = { cwd, env: { GRAPHPORT_STORE: createEmptyDatabase().url } };
  const { url } = await startServer(["a.ts", "b.ts", "--no-worker"], options);
  const worker = spawnCli(["worker", "a.ts", "b.ts"], options);
  for (const name of ["a", "b"]) {
    const client = await a2aClientFactories["1.0 JSON-RPC"](`${url}/agents/${name}`);
    expect((await client.send("hi")).text).toBe(`${name} ${worker.child.pid}`);
  }
  expect(await worker.stop("SIGTERM")).toBe(0);
});
