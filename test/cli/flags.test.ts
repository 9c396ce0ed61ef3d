import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createProgram } from "../../src/cli/program.ts";
import { runCli } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";
import { createAgentProject } from "./fixtures.ts";

test.each([
  [["serve", "--prot", "1"], {}, "Did you mean --port?"],
  [["serve"], { GRAPHPORT_LOG_LEVEL: "loud" }, "choices are debug, info"],
  [["chta"], {}, "Did you mean chat?"],
  [["serve", "--port", "80x"], {}, "non-negative integer"],
  [["serve"], { GRAPHPORT_PORT: "tcp://10.0.0.1:80" }, "GRAPHPORT_PORT"],
  [["serve"], { GRAPHPORT_ALLOW_CLIENT_MCP: "perhaps" }, "must be true or false"],
  [["serve"], { GRAPHPORT_TOKENS: "" }, "GRAPHPORT_TOKENS is empty"],
  [["serve", "--jwt-issuer", "me"], {}, "JWT authentication requires --jwks-url"],
  [["serve", "--tls-cert", "file"], {}, "must be used together"],
  [["serve", "--tls-cert", "file", "--tls-key", "gone"], {}, "Cannot read the file given by --tls-key"],
  [["serve", "--no-acp"], { GRAPHPORT_NO_A2A: "1" }, "nothing to serve"],
  [["serve", "--root", "file"], {}, '/file": it is not a directory'],
  [["serve", "--root", "file/below"], {}, '/file/below": it is not a directory'],
  [["serve", "--store", "file/deep/state.db"], {}, "Cannot open the store"],
  [["serve", "--store", "redis://me:hunter2@db/0"], {}, "not a redis URL"],
  [["serve"], { GRAPHPORT_STORE: '"postgres://me:hunter2@db/app"' }, "not a URL with quotes"],
  [["serve", "--store", "jdbc:postgresql://db/app?password=hunter2"], {}, "not a jdbc:postgresql URL"],
  [["serve", "--store", "postgres:/me:hunter2@db/app"], {}, "without the two slashes"],
  [["serve", "--store", "host=db password=hunter2"], {}, "not a list of key=value settings"],
  [["serve", "--max-runs", "0"], {}, "--max-runs must be 1 or more"],
  [["serve", "--max-run-bytes", "0"], {}, "--max-run-bytes must be 1 or more"],
  [["serve", "--max-crashes", "0"], {}, "--max-crashes must be 1 or more"],
  [["serve", "--port", "70000"], {}, "--port must be an integer"],
  [["serve", "--allow-origin", "app.example"], {}, "An entry of --allow-origin must"],
  [["serve", "--public-url", "https://agent.example"], {}, "--public-url without an authenticator"],
  [["serve", "--host", "0.0.0.0"], {}, "set --allow-anonymous"],
  [["serve", "--allow-anonymous"], { GRAPHPORT_TOKENS: "a:0123456789abcdef" }, "--allow-anonymous cannot be used"],
  [["serve", "--allow-anonymous", "--generate-token"], {}, "--generate-token cannot be used"],
  [["serve", "--jwt-roles-claim", "roles"], {}, "JWT authentication requires --jwks-url"],
  [["serve"], { GRAPHPORT_ROLES: "local:operator" }, "GRAPHPORT_ROLES requires"],
  [["serve"], { GRAPHPORT_TOKENS: "a:0123456789abcdef", GRAPHPORT_ROLES: "b:hunter2" }, "has no token"],
  [["erase"], {}, "--principal"],
  [["erase", "--principal", ""], {}, "A principal must have"],
  [["serve", "--watch"], {}, "--watch requires a module"],
  [["chat", "a.ts", "--model", "m", "hi"], {}, "cannot be used with the module a.ts"],
  [["chat", "--model", "m", "hi"], {}, "needs a base URL"],
  [["chat", "./agent", "hi"], {}, "./agent is not a module"],
  [["chat", "agent.tsx", "hi"], {}, "agent.tsx is not a module"],
  [["chat"], {}, "The prompt is empty"],
  [["prune"], {}, "--older-than"],
  [["prune", "--older-than", "30"], {}, "a number and a unit"],
])("the arguments %j with the environment %j fail with one line", async (args, env, expectedMessage) => {
  const { status, stdout, stderr } = await runCli(args, { cwd: createTempProject({ file: "" }), env });
  expect({ status, stdout }).toEqual({ status: 1, stdout: "" });
  expect(stderr).toMatch(/^graphport: .*\n(\(Did you .*\n)?$/);
  expect(stderr).toContain(expectedMessage);
  expect(stderr).not.toContain("hunter2");
});

test("a flag overrides its variable, and an empty or false variable counts as unset", async () => {
  const cwd = createAgentProject();
  const env = { GRAPHPORT_MODE: "bold", GRAPHPORT_CONTINUE: "False", GRAPHPORT_ROOT: "" };
  const readContext = async (...args: string[]) =>
    JSON.parse((await runCli(["chat", ...args, "context"], { cwd, env })).stdout);
  expect(await readContext()).toMatchObject({ mode: "bold", roots: [cwd] });
  expect(await readContext("--mode", "calm")).toMatchObject({ mode: "calm" });
});

test("a limit flag applies to the run", async () => {
  const result = await runCli(["chat", "--max-output-bytes", "5", "a long line"], { cwd: createAgentProject() });
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("--max-output-bytes") });
});

test("prune removes old finished threads, and keeps recent and paused ones", async () => {
  const cwd = createAgentProject();
  await runCli(["chat", "count"], { cwd });
  await runCli(["chat", "city"], { cwd });
  expect((await runCli(["prune", "--older-than", "1h"], { cwd })).stdout).toContain("Removed 0");
  expect((await runCli(["prune"], { cwd, env: { GRAPHPORT_OLDER_THAN: "0" } })).stdout).toContain("Removed 1");
  expect((await runCli(["chat", "-c", "Rome"], { cwd })).stdout).toBe("city=Rome\n");
});

test("a failure is logged as JSON with its public error id, and without secrets or the prompt", async () => {
  const env = { SERVICE_API_KEY: "sk-0123456789", DATABASE_URL: "postgres://me:sk-0123@localhost/db" };
  const { status, stderr } = await runCli(["chat", "fail my-prompt"], { cwd: createAgentProject(), env });
  const line = stderr.split("\n").find((candidate) => candidate.includes('"errorId"')) ?? "";
  const { level, errorId, runId, err } = JSON.parse(line);
  expect({ status, level, runId }).toEqual({ status: 1, level: "error", runId: expect.any(String) });
  expect(err).toMatchObject({ message: "private detail", cause: { message: "refused the key [secret] for [secret]" } });
  expect(stderr).toContain(`has it under ${errorId}`);
  expect(stderr).not.toMatch(/sk-0123|my-prompt/);
});

test("an unhandled rejection is logged unless the level is silent, and does not end the process", async () => {
  const cwd = createAgentProject();
  const logged = await runCli(["chat", "unhandledRejection"], { cwd });
  expect(logged).toMatchObject({ status: 0, stdout: "ok\n", stderr: expect.stringContaining("Error: unhandled") });
  expect((await runCli(["chat", "unhandledRejection", "--log-level", "SILENT"], { cwd })).stderr).toBe("loading\n");
});

test("--help lists examples, and --version prints the package version", async () => {
  expect((await runCli(["serve", "--help"])).stdout).toMatch(/Examples:\n {2}graphport serve/);
  const { version } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  expect((await runCli(["--version"])).stdout).toBe(`${version}\n`);
});

test("docs/reference.md lists every command, flag, import and error code", () => {
  const page = readFileSync(join(REPOSITORY_ROOT, "docs/reference.md"), "utf8");
  const { commands } = createProgram();
  const flags = commands.flatMap((command) => [
    `graphport ${command.name()}`,
    ...command.options.map(({ long }) => long),
  ]);
  const source = readFileSync(join(REPOSITORY_ROOT, "src/core/errors.ts"), "utf8");
  const codes = [...source.matchAll(/^ {2}(\w+): (?:true|false),$/gm)].map(([, code]) => `${code}\``);
  expect(codes).toContain("busy`");
  const { exports } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  const imports = Object.keys(exports).flatMap((path) => (exports[path].types ? [`graphport${path.slice(1)}\``] : []));
  expect([...flags, ...imports, ...codes].filter((name) => !page.includes(`\`${name}`))).toEqual([]);
});
