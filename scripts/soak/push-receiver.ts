import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

interface Notification {
  readonly task?: { readonly id: string; readonly status: { readonly state: string } };
  readonly statusUpdate?: { readonly taskId: string; readonly status: { readonly state: string } };
  readonly artifactUpdate?: {
    readonly taskId: string;
    readonly append?: boolean;
    readonly artifact: { readonly parts: readonly { readonly text?: string }[] };
  };
}

/** A task as its notifications describe it. */
export interface PushedTask {
  readonly notificationIds: string[];
  state: string | undefined;
  replyText: string;
}

export interface PushReceiver {
  readonly url: string;
  readonly tasksById: ReadonlyMap<string, PushedTask>;
}

const FAILURE_RATE = 0.02;

/** Applies push notifications, and answers some with an error. Only a task's latest notification may be repeated. */
export async function startPushReceiver(): Promise<PushReceiver> {
  const tasksById = new Map<string, PushedTask>();
  const server = createServer(async (request, response) => {
    // A kill can truncate a request.
    const notification = (await json(request).catch(() => undefined)) as Notification | undefined;
    if (!notification) return;
    const { task, statusUpdate, artifactUpdate } = notification;
    const taskId = String(task?.id ?? (statusUpdate ?? artifactUpdate)?.taskId);
    const pushedTask = tasksById.getOrInsert(taskId, { notificationIds: [], state: undefined, replyText: "" });
    const id = String(request.headers["graphport-notification-id"]);
    if (id !== pushedTask.notificationIds.at(-1)) {
      assert.ok(!pushedTask.notificationIds.includes(id), `The notification ${id} was repeated after a later one.`);
      pushedTask.notificationIds.push(id);
      applyNotification(pushedTask, notification);
    }
    response.writeHead(Math.random() < FAILURE_RATE ? 500 : 204).end();
  });
  server.on("connection", (socket) => socket.unref());
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`, tasksById };
}

function applyNotification(pushedTask: PushedTask, { task, statusUpdate, artifactUpdate }: Notification): void {
  pushedTask.state = (task ?? statusUpdate)?.status.state ?? pushedTask.state;
  if (!artifactUpdate) return;
  const chunk = artifactUpdate.artifact.parts.map(({ text }) => text).join("");
  pushedTask.replyText = artifactUpdate.append ? pushedTask.replyText + chunk : chunk;
}
