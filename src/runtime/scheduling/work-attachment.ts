import { getDueTime } from "../../events/operation-index.ts";
import type { RunLog } from "../log/run-log.ts";
import { type ThreadLog, WRITE_CONFLICT } from "../log/thread-log.ts";
import { isSelfContained, type RuntimeDependencies } from "./dependencies.ts";

/** Called when `run` starts to wait. A self-contained process claims only the work of threads that it has attached. */
export function attachThreadForWork(dependencies: RuntimeDependencies, log: ThreadLog, run: RunLog): void {
  if (!isSelfContained(dependencies) || run.acceptedEvent.interactive || !hasWorkItem(run)) return;
  attachUnlessHeld(dependencies, log).catch((err) => dependencies.logger.debug({ err }, "Could not attach a thread"));
}

function hasWorkItem({ operations }: RunLog): boolean {
  const openOperations = operations?.open.values();
  return !!openOperations?.some((operation) => operation.event.type !== "asked" || getDueTime(operation) !== undefined);
}

/** A live process that has attached the thread claims its work instead. */
async function attachUnlessHeld({ store }: RuntimeDependencies, log: ThreadLog): Promise<void> {
  while (log.metadata && log.metadata.attachedOwnerId !== store.owner) {
    const { attachedOwnerId } = log.metadata;
    if (attachedOwnerId !== null && (await store.isOwnerAlive(attachedOwnerId))) return;
    if (log.metadata?.attachedOwnerId !== attachedOwnerId) continue;
    log.appendThreadEvent({ type: "attached", owner: store.owner });
    await log.flush().catch((error) => {
      if (error !== WRITE_CONFLICT) throw error;
    });
  }
}
