import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { buildUserMessage, createA2ARpcClient, getTaskState, getTaskText } from "../support/a2a-wire.ts";
import { connectEditor, createWebSocketClientStream } from "../support/acp-clients.ts";
import { CLI_PATH, spawnProcess, startServer } from "../support/cli.ts";
import { createTempProject } from "../support/project.ts";
import { waitUntil } from "../support/wait-until.ts";

const createRefundSource = (channel: string) => `import { END, graph, START, value } from "graphport";
  export default graph({ ${channel}: value(0) }).nodes({
    quote: () => ({ ${channel}: 250 }),
    async refund(state, ctx) { if (await ctx.approve("refund", { title: "Refund?" })) ctx.say("Refunded " + state.${channel}); },
  }).edges({ [START]: "quote", quote: "refund", refund: END });`;

test("a contextId that is an ACP session's id is rejected, and changes nothing", async () => {
  const source = `import { END, graph, START, value } from "graphport";
    export default graph({ count: value(0) })
      .nodes({ count: ({ count }, ctx) => (ctx.say(String(count)), { count: count + 1 }) })
      .edges({ [START]: "count", count: END });`;
  const { url } = await startServer([], { cwd: createTempProject({ "agent.ts": source }) });
  const editor = await connectEditor(createWebSocketClientStream(url));
  const session = await editor.newSession();
  await editor.prompt(session, "go");
  const rpc = createA2ARpcClient(url);
  for (const method of ["SendMessage", "SendStreamingMessage"]) {
    const { error } = await rpc.call(method, { message: buildUserMessage("go", { contextId: session }) });
    expect(error).toMatchObject({ code: -32602, message: expect.stringContaining("belongs to another protocol") });
  }
  expect((await rpc.getResult("ListTasks", { contextId: session })).tasks).toEqual([]);
  await editor.prompt(session, "go");
  expect(editor.getText(session)).toBe("01");
});

test("after a channel is renamed, a message gets the reason and the task stays paused", async () => {
  const cwd = createTempProject();
  let server: Awaited<ReturnType<typeof startServer>> | undefined;
  async function deployAgent(agentSource: string) {
    await server?.stop();
    writeFileSync(join(cwd, "agent.ts"), agentSource);
    server = await startServer([], { cwd });
    return createA2ARpcClient(server.url);
  }
  const { id, contextId } = await (await deployAgent(createRefundSource("amount"))).send("go");
  const rpc = await deployAgent(createRefundSource("total"));
  for (const fields of [{ taskId: id }, { contextId }]) {
    await expect(rpc.send("yes", fields)).rejects.toThrow("amount");
  }
  expect((await rpc.getResult("ListTasks", {})).tasks.map(getTaskState)).toEqual(["input-required"]);
  expect(getTaskText(await (await deployAgent(createRefundSource("amount"))).send("yes", { taskId: id }))).toBe(
    "Refunded 250",
  );
});

test("a task is read in a heap that is smaller than its step results", async () => {
  const source = `export default async ({ text }, ctx) => {
    for (let index = 0; index < 100; index++) await ctx.step("result" + index, () => "x".repeat(2 ** 20));
    if (text === "pause") await ctx.approve("confirm", { title: "Go on?" });
    return "Done";
  };`;
  const cwd = createTempProject({ "agent.ts": source });
  const writer = await startServer([], { cwd });
  const tasks = [await createA2ARpcClient(writer.url).send("end"), await createA2ARpcClient(writer.url).send("pause")];
  await writer.stop();
  const { url } = await startServer([], { cwd, env: { NODE_OPTIONS: "--max-old-space-size=64" } });
  const rpc = createA2ARpcClient(url);
  for (const task of tasks) expect(await rpc.get(task.id)).toEqual(task);
  expect((await rpc.getResult("ListTasks", {})).tasks.map(getTaskState)).toEqual(["input-required", "completed"]);
  expect((await fetch(`${url}/ui/api/runs`)).status).toBe(200);
}, 120_000);

test("/readyz fails once the store's files cannot grow", async () => {
  const cwd = createTempProject({ "agent.mjs": 'export default () => "ok";' });
  const command = [process.execPath, CLI_PATH, "serve", "agent.mjs", "--port", "0"];
  const server = spawnProcess("sh", ["-c", 'ulimit -f 3584 && exec "$@"', "sh", ...command], { cwd });
  const [, url] = await server.waitForOutput(/^Serving .* at (\S+)\n/);
  expect((await fetch(`${url}/readyz`)).status).toBe(200);
  const message = buildUserMessage("x".repeat(100_000));
  await waitUntil(async () => (await createA2ARpcClient(url).call("SendMessage", { message })).error);
  expect([(await fetch(`${url}/readyz`)).status, (await fetch(`${url}/healthz`)).status]).toEqual([503, 200]);
});
