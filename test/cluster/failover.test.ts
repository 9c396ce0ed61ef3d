import { expect, test } from "vitest";
import { buildStreamedText, NON_BLOCKING } from "../a2a/fixture.ts";
import { buildUserMessage, createA2ARpcClient, getTaskState, getTaskText, reduceToTask } from "../support/a2a-wire.ts";
import { createEmptyDatabase } from "../support/postgres.ts";
import { waitUntil } from "../support/wait-until.ts";
import { countCrashes, expectTasksCompleted, startLoad, startReplicas } from "./replicas.ts";

test("after SIGKILL under load, survivors finish every task and repeat only the steps in flight", async () => {
  const { url } = createEmptyDatabase();
  const { replicas, readEffects, findActiveReplica } = await startReplicas(url);
  const load = startLoad(() => replicas.map((replica) => replica.url), 10);
  await load.waitForMoreTasks(20);
  await (await findActiveReplica()).stop("SIGKILL");
  await load.waitForMoreTasks(20);
  await load.stop();
  const crashCount = countCrashes(await expectTasksCompleted(url, load.taskIds, { stepCount: 10, readEffects }));
  expect(crashCount).toBeGreaterThan(0);
  expect(readEffects().length - load.taskIds.length * 10).toBeLessThanOrEqual(crashCount);
});

test("after SIGSTOP a replica's tasks fail over, and after SIGCONT it executes new tasks but writes nothing to the old ones", async () => {
  const { url } = createEmptyDatabase();
  const { replicas, readEffects, findActiveReplica } = await startReplicas(url);
  // Sent concurrently, so that some are batched into one job.
  const taskIds = await Promise.all(
    Array.from(
      { length: 12 },
      async () => (await createA2ARpcClient(replicas[0].url).send("20 100", {}, NON_BLOCKING)).id,
    ),
  );
  const frozen = await findActiveReplica();
  frozen.child.kill("SIGSTOP");
  const otherReplicas = replicas.filter((replica) => replica !== frozen);
  // With a Last-Event-ID header, subscribing to a task that has already ended succeeds too.
  const init = { headers: { "last-event-id": "none" } };
  const subscribe = (id) =>
    Array.fromAsync(createA2ARpcClient(otherReplicas[0].url).stream("SubscribeToTask", { id }, init));
  const streams = await Promise.all(taskIds.map(subscribe));
  expect(streams.map((events) => getTaskText(reduceToTask(events)))).toEqual(taskIds.map(() => buildStreamedText(20)));

  const effectCountBefore = readEffects().length;
  frozen.child.kill("SIGCONT");
  await Promise.all(otherReplicas.map((replica) => replica.stop("SIGTERM")));
  const newTask = await createA2ARpcClient(frozen.url).send("20 0");
  for (const id of taskIds) expect(getTaskState(await createA2ARpcClient(frozen.url).get(id))).toBe("completed");
  expect(
    countCrashes(await expectTasksCompleted(url, [...taskIds, newTask.id], { stepCount: 20, readEffects })),
  ).toBeGreaterThan(0);
  // For each old task, it executes at most the one step that it was about to start.
  expect(readEffects().length - effectCountBefore - 20).toBeLessThanOrEqual(taskIds.length);
});

test("a rolling restart fails no task, repeats no step and completes open streams", async () => {
  const { url } = createEmptyDatabase();
  const { replicas, startReplica, readEffects } = await startReplicas(url);
  const load = startLoad(() => replicas.map((replica) => replica.url), 10);
  const streamedTaskIds = [];
  for (const [index, oldReplica] of replicas.entries()) {
    await load.waitForMoreTasks(5);
    const stream = createA2ARpcClient(oldReplica.url).stream("SendStreamingMessage", {
      message: buildUserMessage("10 100"),
    });
    const firstEvent = (await stream.next()).value;
    const [exitCode, laterEvents] = await Promise.all([oldReplica.stop("SIGTERM"), Array.fromAsync(stream)]);
    expect([exitCode, getTaskState(reduceToTask([firstEvent, ...laterEvents]))]).toEqual([0, "completed"]);
    streamedTaskIds.push(firstEvent.task.id);
    replicas[index] = await startReplica();
  }
  await waitUntil(() => readEffects().some(({ pid }) => replicas.some(({ child }) => child.pid === pid)));
  await load.stop();
  const taskIds = [...load.taskIds, ...streamedTaskIds];
  expect(countCrashes(await expectTasksCompleted(url, taskIds, { stepCount: 10, readEffects }))).toBe(0);
  expect(readEffects()).toHaveLength(taskIds.length * 10);
});
