import { createId } from "../../core/ids.ts";
import type { StoredWorkItem, WorkChanges } from "../../store/store.ts";
import type { WorkData } from "../log/work-items.ts";
import type { RunRepository } from "../scheduling/run-repository.ts";
import type { ThreadScheduler } from "../scheduling/thread-scheduler.ts";
import type { AgentCalls } from "./agent-calls.ts";
import { completeClaimedOperation } from "./completions.ts";
import type { RecurringSchedules } from "./recurring-schedules.ts";

export interface WorkHandlers {
  readonly repository: RunRepository;
  readonly agentCalls: AgentCalls;
  readonly schedules: RecurringSchedules;
}

/** Does what a claimed item is due for. Resolves to the work changes that no commit has made. */
export function handleWorkItem(handlers: WorkHandlers, item: StoredWorkItem): Promise<WorkChanges | undefined> {
  const { repository, agentCalls, schedules } = handlers;
  const data = JSON.parse(item.data) as WorkData;
  const key = { principal: item.principal, threadId: item.threadId };
  switch (data.type) {
    case "operation":
      return repository.threads.runCommand(key, async (thread) =>
        (await completeClaimedOperation(thread, item, data.operationId)) ? undefined : { put: [], remove: [item.id] },
      );
    case "recheck":
      return repository.threads.runCommand(key, (thread) => recheckSuspendedRun(thread, item));
    case "message":
      return repository.threads.runCommand(key, (thread) => sendScheduledMessage(repository, thread, data.messageId));
    case "call":
      return agentCalls.synchronizeCall(item, data);
    case "cancelCall":
      return agentCalls.cancelCall(item, data);
    case "schedule":
      return schedules.handleItem(item);
  }
}

/** Replays a suspended run whose execution is lost. While the execution lives, the check repeats at doubling intervals. */
async function recheckSuspendedRun(thread: ThreadScheduler, item: StoredWorkItem): Promise<WorkChanges> {
  const { log, dependencies } = thread;
  const { id, runId, createdAt, data } = item;
  const run = log.projection.openRuns.get(runId as string);
  if (run?.status === "suspended" && thread.hasExecution(run)) {
    const now = dependencies.getTime();
    return { put: [{ id, runId, createdAt, data, dueAt: now + (now - createdAt) }], remove: [] };
  }
  if (run?.status === "suspended") {
    thread.assertUpgradable();
    thread.applyTrigger(run, { type: "resume" });
    await log.flush(run);
  }
  return { put: [], remove: [id] };
}

async function sendScheduledMessage(
  repository: RunRepository,
  thread: ThreadScheduler,
  id: string,
): Promise<WorkChanges | undefined> {
  const { log } = thread;
  if (!log.findScheduledMessage(id)) await log.refresh();
  const message = log.findScheduledMessage(id);
  if (!message || !log.metadata) {
    await log.flush();
    return { put: [], remove: [id] };
  }
  thread.assertCapacity();
  thread.assertUpgradable();
  const { origin, agent } = log.metadata;
  log.appendThreadEvent({ type: "unscheduled", id });
  const run = thread.acceptRun(createId(), { prompt: message.prompt, origin, agent, roots: message.roots });
  thread.scheduleRuns();
  await log.flush(run);
  repository.scheduledRunListeners.get(log.key)?.({ key: log.key, run, thread });
  return undefined;
}
