import { expect, test } from "vitest";
import { buildStreamedText, NON_BLOCKING } from "../a2a/fixture.ts";
import { createA2ARpcClient, getTaskState, getTaskText, reduceToTask } from "../support/a2a-wire.ts";
import { spawnCli } from "../support/cli.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { waitUntil } from "../support/wait-until.ts";
import { startReceiver } from "../support/webhook-receiver.ts";
import { AGENT_PATH, startReplicas } from "./replicas.ts";

test("replicas with --push deliver a worker's updates in order, and one continues when the other is killed", async () => {
  const { url } = createEmptyDatabase();
  const { startReplica, cwd } = await startReplicas(url, 0);
  const startSender = () => startReplica("--no-worker", "--push", "--allow-push-host", "127.0.0.1");
  spawnCli(["worker", AGENT_PATH], { cwd, env: { GRAPHPORT_STORE: url } });
  const first = await startSender();
  const receivers = await Promise.all(
    Array.from({ length: 8 }, () => startReceiver((response) => void setTimeout(() => response.end(), 100))),
  );
  const rpc = createA2ARpcClient(first.url);
  for (const receiver of receivers) {
    await rpc.send("30 100", {}, { ...NON_BLOCKING, taskPushNotificationConfig: { url: receiver.url } });
  }
  await startSender();
  await waitUntil(() => receivers.every(({ requests }) => requests.length >= 4));
  await first.stop("SIGKILL");
  for (const receiver of receivers) {
    await receiver.waitForSummary("completed");
    const task = reduceToTask(receiver.getDistinctBodies());
    expect([getTaskState(task), getTaskText(task)]).toEqual(["completed", buildStreamedText(30)]);
  }
}, 90_000);
