// Kills a server under load at random times, then checks that no acknowledged task was lost, stuck or duplicated.
// Usage: npm run soak -- [kills] [store]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startPushReceiver } from "./push-receiver.ts";

interface Task {
  readonly id: string;
  readonly status: { readonly state: string; readonly message?: unknown };
  readonly artifacts?: readonly { readonly parts: readonly { readonly text?: string }[] }[];
}

interface Approval {
  readonly id: string;
  readonly runId: string;
  readonly title: string;
}

const CLIENT_COUNT = 16;
const EFFECTS_PER_TASK = 5;
const COMMANDS = ["work", "wait", "ask", "work"];
const TIMEOUT_MS = 60_000;
const directory = mkdtempSync(join(tmpdir(), "graphport-soak-"));
const [killCount = "100", store = join(directory, "state.db")] = process.argv.slice(2);
const pushReceiver = await startPushReceiver();
const replyTextsByTaskId = new Map<string, string>();
let url: string | undefined;
let isRunning = true;

/** Resolves, once the server listens, to a function that kills it. */
async function startServer(): Promise<() => Promise<unknown>> {
  const args = [resolve("dist/cli.js"), "serve", resolve("scripts/soak/agent.ts"), "--port", "0", "--store", store];
  // On a slow machine, a healthy run can be killed more often than the default allows.
  args.push("--max-crashes", String(Number(killCount) + 1));
  args.push("--push", "--allow-push-host", new URL(pushReceiver.url).host);
  const env = { ...process.env, GRAPHPORT_LOG_LEVEL: "warn" };
  const server = spawn(process.execPath, args, { cwd: directory, env, stdio: ["ignore", "pipe", "inherit"] });
  const kill = (): boolean => server.kill("SIGKILL");
  process.on("exit", kill);
  const [banner] = await once(server.stdout, "data");
  url = /http:\S+/.exec(String(banner))?.[0];
  return () => {
    process.off("exit", kill);
    kill();
    return once(server, "exit");
  };
}

/** Polls `getValue` until it resolves to a truthy value. */
async function waitUntil<T>(description: string, getValue: () => Promise<T | undefined | false>): Promise<T> {
  for (const deadline = Date.now() + TIMEOUT_MS; ; await sleep(25)) {
    const value = await getValue();
    if (value) return value;
    assert.ok(Date.now() < deadline, `Waited ${TIMEOUT_MS} ms for ${description}, with the store ${store}.`);
  }
}

/** Retries with the same idempotency key until a server responds. Without `payload`, it sends a GET request. */
function sendRequest<T>(path: string, payload?: unknown): Promise<{ status: number; body: T }> {
  const headers = { "Content-Type": "application/json", "A2A-Version": "1.0", "Idempotency-Key": randomUUID() };
  const init = payload === undefined ? { headers } : { method: "POST", headers, body: JSON.stringify(payload) };
  return waitUntil(`a response from ${path}`, () =>
    fetch(new URL(path, url), init)
      .then(
        async (response) => response.status !== 503 && { status: response.status, body: (await response.json()) as T },
      )
      .catch(() => undefined),
  );
}

async function callRpc<T>(method: string, params: object): Promise<T> {
  const { body } = await sendRequest<{ result: T; error?: unknown }>("/", { jsonrpc: "2.0", id: 1, method, params });
  assert.equal(body.error, undefined, `${method} failed: ${JSON.stringify(body.error)}`);
  return body.result;
}

/** Sends the event that a task waits for, which may be early or late, and answers its approval. */
async function completeWaits(taskId: string): Promise<void> {
  await sleep(Math.random() * 50);
  assert.equal((await sendRequest(`/events/${taskId}`, taskId)).status, 202);
  const { id } = await waitUntil(`the approval of task ${taskId}`, async () => {
    const { body } = await sendRequest<{ items: Approval[] }>("/approvals?limit=100");
    return body.items.find(({ runId, title }) => runId === taskId && title === "Approve");
  });
  // The retry of an answer that was stored just before a kill gets 404.
  assert.match(String((await sendRequest(`/approvals/${id}`, { approved: true })).status), /200|404/);
}

function isSettled({ status }: Task): boolean {
  return !/SUBMITTED|WORKING/.test(status.state);
}

async function sendAndWait(text: string, target: object): Promise<Task> {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...target };
  const params = {
    message,
    configuration: { returnImmediately: true, taskPushNotificationConfig: { url: pushReceiver.url } },
  };
  const { id } = (await callRpc<{ task: Task }>("SendMessage", params)).task;
  if (text === "wait") await completeWaits(id);
  return waitUntil(`task ${id} to settle`, async () => {
    const task = await callRpc<Task>("GetTask", { id });
    return isSettled(task) && task;
  });
}

/** Resolves to the commands of its turns. Each reply contains its turn number, which exposes a lost or duplicated write. */
async function runConversation(): Promise<string[]> {
  const contextId = randomUUID();
  const commands: string[] = [];
  while (isRunning) {
    const command = COMMANDS[commands.length % COMMANDS.length] as string;
    commands.push(command);
    let task = await sendAndWait(command, { contextId });
    if (command === "ask") task = await sendAndWait("yes", { taskId: task.id });
    const replyText = (task.artifacts ?? []).flatMap(({ parts }) => parts.map(({ text }) => text)).join("");
    replyTextsByTaskId.set(task.id, replyText);
    const outcome = [task.status.state, replyText.trim().split(" ").sort()];
    assert.deepEqual(
      outcome,
      ["TASK_STATE_COMPLETED", ["a", "b", "begin", "c", `turn${commands.length}`]],
      `Task ${task.id} in ${store} has the reply "${replyText}" and the status ${JSON.stringify(task.status)}.`,
    );
  }
  // Each "wait" schedules one message in the conversation.
  const expectedCount = commands.length + countWaits(commands);
  const countTasks = async (status?: string): Promise<number> =>
    (await callRpc<{ totalSize: number }>("ListTasks", { contextId, status })).totalSize;
  await waitUntil(
    `the reminders of ${contextId}`,
    async () => (await countTasks("TASK_STATE_COMPLETED")) >= expectedCount,
  );
  assert.equal(await countTasks(), expectedCount);
  return commands;
}

function countWaits(commands: readonly string[]): number {
  return commands.filter((command) => command === "wait").length;
}

let killServer = await startServer();
const conversations = Promise.all(Array.from({ length: CLIENT_COUNT }, runConversation));
for (let round = 0; round < Number(killCount); round++) {
  await sleep(50 + Math.random() * 450);
  await killServer();
  killServer = await startServer();
}
isRunning = false;
const commands = (await conversations).flat();
await waitUntil("only the cron schedule's work item to remain", async () => {
  const metrics = await (await fetch(new URL("/metrics", url))).text();
  return /^graphport_work_scheduled\S* 1$/m.test(metrics);
});
for (const [taskId, replyText] of replyTextsByTaskId) {
  const { tasksById } = pushReceiver;
  await waitUntil(
    `the last notification of task ${taskId}`,
    async () => tasksById.get(taskId)?.state === "TASK_STATE_COMPLETED",
  );
  assert.equal(tasksById.get(taskId)?.replyText, replyText, `The notifications of task ${taskId} give another reply.`);
}
await killServer();

const effects = readFileSync(join(directory, "effects.log"), "utf8").trim().split("\n");
const distinctEffects = [...new Set(effects)];
const distinctEffectCount = distinctEffects.length;
const cronThreadIds = distinctEffects.flatMap((effect) => /\/cron:(\S+)/.exec(effect)?.[1] ?? []);
assert.ok(cronThreadIds.length > 0, "The cron schedule started no run.");
assert.equal(new Set(cronThreadIds).size, cronThreadIds.length, "An occurrence of the cron schedule started two runs.");
// Each "wait" adds the effects of one called agent and one scheduled message.
assert.equal(
  distinctEffectCount - cronThreadIds.length,
  commands.length * EFFECTS_PER_TASK + 2 * countWaits(commands),
  "An effect was missed, or repeated with another idempotency key.",
);
const counts = `${commands.length} tasks (${countWaits(commands)} with durable waits), ${cronThreadIds.length} cron runs`;
console.log(`${killCount} kills, ${counts}: none lost, stuck or duplicated.`);
const repeatCount = effects.length - distinctEffectCount;
console.log(`${repeatCount} of ${distinctEffectCount} effects were repeated, each with its original idempotency key.`);
console.log(`The push notifications of all ${replyTextsByTaskId.size} tasks arrived complete and in order.`);
rmSync(directory, { recursive: true });
