import { GraphportError } from "../../core/errors.ts";
import { isWaitingStatus } from "../../core/run-status.ts";
import { ACCEPTED_CURSOR } from "../../events/cursor.ts";
import type { Run, Runtime, Thread } from "../../runtime/index.ts";

export const CHAT_ORIGIN = "chat";

export interface ThreadFlags {
  readonly continue?: boolean;
  readonly thread?: string;
  readonly mode?: string;
}

/** Attaches to the thread that `flags` select, or to a new one. Attachment is exclusive, so a thread has one chat. */
export async function openThread(
  runtime: Runtime,
  flags: ThreadFlags,
  onScheduledRun: (run: Run) => void,
): Promise<Thread> {
  const { mode } = flags;
  const modeIds = runtime.agent.modes?.map(({ id }) => id) ?? [];
  if (mode !== undefined && !modeIds.includes(mode)) {
    throw new GraphportError(
      "invalid_input",
      `Unknown --mode "${mode}". The agent's modes are: ${modeIds.join(", ") || "none"}.`,
    );
  }
  const threadId = flags.continue ? await findLatestThreadId(runtime) : flags.thread;
  if (threadId === undefined) {
    const thread = runtime.thread({ origin: CHAT_ORIGIN });
    await thread.attach({ cwd: runtime.root, mode }, onScheduledRun);
    return thread;
  }
  const details = await runtime.thread({ id: threadId }).details();
  if (!details) throw new GraphportError("not_found", `The agent ${runtime.agent.name} has no thread "${threadId}".`);
  const { cwd = runtime.root } = details.settings;
  if (cwd !== runtime.root) {
    throw new GraphportError(
      "invalid_input",
      `Thread "${threadId}" belongs to ${cwd}. Run the command in that directory, or pass it as --root.`,
    );
  }
  // `--thread` may name a thread of any protocol, but what its client always allows must not apply to the terminal.
  const isChatThread = details.origin === CHAT_ORIGIN;
  const thread = runtime.thread({ id: threadId, origin: isChatThread ? CHAT_ORIGIN : undefined });
  const { settings } = await thread.attach(mode === undefined ? undefined : { mode }, onScheduledRun);
  if (!isChatThread && settings.allowed?.length) await thread.configure({ allowed: [] });
  // Formats 1 and 2 stored a piped chat's run as not interactive, so `attach` has not cancelled it with its process.
  for (const run of await thread.openRuns()) {
    const [accepted] = run.events(ACCEPTED_CURSOR);
    const isOldChatRun = accepted?.type === "accepted" && accepted.hasUnscopedKeys && run.origin === CHAT_ORIGIN;
    if (isOldChatRun && !run.isInteractive && !isWaitingStatus(run.status)) await run.cancel();
  }
  return thread;
}

async function findLatestThreadId(runtime: Runtime): Promise<string> {
  const { items } = await runtime.threads({ origin: CHAT_ORIGIN, cwd: runtime.root, limit: 1 });
  if (items[0]) return items[0].id;
  throw new GraphportError("not_found", `There is no earlier chat with ${runtime.agent.name} in ${runtime.root}.`);
}
