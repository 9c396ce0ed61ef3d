import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createLangGraphProject } from "../langgraph/fixtures.ts";
import { a2aClientFactories } from "../support/a2a-clients.ts";
import { runCli, startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { waitUntil } from "../support/wait-until.ts";

const connectAgent = ({ url }, name) => a2aClientFactories["1.0 JSON-RPC"](`${url}/agents/${name}`);

/** The agent blocks until the file `go` exists. */
const buildSource = (reply) => `import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
export default async function () {
  console.log("started ${reply}");
  while (!existsSync("go")) await sleep(10);
  return "${reply}";
}`;

test("the tasks of every module resume after a kill, in any order of the modules", async () => {
  const cwd = createTempProject({ "a.ts": buildSource("one"), "b.ts": buildSource("two") });
  const killed = await startServer(["a.ts", "b.ts"], { cwd });
  expect(killed.stdout).toContain(`${killed.url}/agents/b/\n`);
  const sendTask = async (name) => (await (await connectAgent(killed, name)).send("hi", { wait: false })).id;
  const [firstId, secondId] = await Promise.all(["a", "b"].map(sendTask));
  await killed.waitForOutput(/started one/);
  await killed.waitForOutput(/started two/);
  await killed.stop("SIGKILL");
  writeFileSync(join(cwd, "go"), "");

  const server = await startServer(["b.ts", "./a.ts"], { cwd });
  const [first, second] = await Promise.all(["a", "b"].map((name) => connectAgent(server, name)));
  await waitUntil(async () => (await first.get(firstId)).text === "one");
  await waitUntil(async () => (await second.get(secondId)).text === "two");
  expect(await server.stop("SIGTERM")).toBe(0);
  const { stdout } = await runCli(["erase", "a.ts", "b.ts", "--principal", "local"], { cwd });
  expect(stdout).toBe('Erased 2 threads of "local" from a, b.\n');
});

test("--watch reloads after a change to the second module", async () => {
  const cwd = createTempProject({ "a.ts": buildSource("one"), "b.ts": buildSource("two"), go: "" });
  const server = await startServer(["a.ts", "b.ts", "--watch"], { cwd });
  writeFileSync(join(cwd, "b.ts"), buildSource("edited"));
  await server.waitForOutput(/Reloading[\s\S]*Serving a, b/);
  expect((await (await connectAgent(server, "b")).send("hi")).text).toBe("edited");
  await server.stop("SIGTERM");
});

test.each([
  [["a.ts", "a.js"], 'Two agents have the name "a"'],
  [["a.ts", "other/b.ts"], "so there is no default store. Set --store."],
])("serve %j is rejected", async (modulePaths, message) => {
  const cwd = createTempProject(Object.fromEntries(modulePaths.map((path) => [path, buildSource("one")])));
  const result = await runCli(["serve", "--port", "0", ...modulePaths], { cwd });
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining(message) });
});

test("every graph of a langgraph.json is served, except a later one that fails to load", async () => {
  const graphs = { first: "./graphs.ts:first", python: "./graph.py:graph", second: "./graphs.ts:second" };
  const cwd = createLangGraphProject({
    "langgraph.json": JSON.stringify({ graphs }),
    "graphs.ts": `import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
const build = (content) =>
  new StateGraph(MessagesAnnotation).addNode("say", () => ({ messages: [["ai", content]] })).addEdge(START, "say");
export const first = build("one");
export const second = build("two");`,
  });
  const server = await startServer(["langgraph.json"], { cwd });
  expect((await (await a2aClientFactories["1.0 JSON-RPC"](server.url)).send("hi")).text).toBe("one");
  expect((await (await connectAgent(server, "second")).send("hi")).text).toBe("two");
  await server.waitForOutput(/python.* failed to load, and is skipped/);
  expect((await startServer(["langgraph.json:second"], { cwd })).stdout).toContain("Serving second at");
});
