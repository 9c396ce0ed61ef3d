import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { TaskState } from "@a2a-js/sdk";
import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { buildSendRequest, connectOfficialClient } from "../a2a/grpc-clients.ts";
import { runCli, spawnProcess, startServer } from "../support/cli.ts";
import { createTempDirectory } from "../support/runtime.ts";
import { REPOSITORY_ROOT } from "../support/tsc.ts";

test("--grpc serves the official client on the server's port", async () => {
  const { url } = await startServer([join(REPOSITORY_ROOT, "test/a2a/command-agent.ts"), "--grpc"]);
  const task = await (await connectOfficialClient(url)).sendMessage(buildSendRequest("hello"));
  expect(task.status.state).toBe(TaskState.TASK_STATE_COMPLETED);
});

test("--grpc with --no-a2a is rejected", async () => {
  const { status, stderr } = await runCli(["serve", "--port", "0", "--grpc", "--no-a2a"]);
  expect({ status, stderr }).toEqual({ status: 1, stderr: expect.stringContaining("cannot be used with --no-a2a") });
});

test("without the optional packages, --grpc prints the install command", async () => {
  const installDirectory = createTempDirectory();
  for (const name of ["dist", "package.json"]) {
    cpSync(join(REPOSITORY_ROOT, name), join(installDirectory, name), { recursive: true });
  }
  for (const name of Object.keys(manifest.dependencies)) {
    const link = join(installDirectory, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(REPOSITORY_ROOT, "node_modules", name), link, "junction");
  }
  const server = spawnProcess(process.execPath, [join(installDirectory, "dist/cli.js"), "serve", "-p", "0", "--grpc"]);
  expect(await server.exited).toBe(1);
  expect(server.stderr).toContain("npm install @a2a-js/sdk @grpc/grpc-js @bufbuild/protobuf");
});
