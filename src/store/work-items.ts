import type { ClaimRequest, ClaimResult, StoredWorkItem, WorkChanges, WorkItem } from "./store.ts";

/** Orders items that have a role and the same `createdAt`. Stores compare its UTF-8 bytes. */
export function getWorkSortKey({ runId = "", id }: WorkItem): string {
  return `${runId}\n${id}`.toWellFormed();
}

/** Whether putting `item` must call other connections' `onWorkDue`, even if it consumes no event. */
export function needsWorkSignal(item: WorkChanges["put"][number], { hasCommit }: { hasCommit: boolean }): boolean {
  return item.dueAt !== undefined && (!hasCommit || item.threadId !== undefined || item.dueAt <= item.createdAt);
}

/** A work item as an SQL store selects it. The id is JSON text, which preserves lone surrogates. */
export type WorkItemRow = { readonly idJson: string } & {
  readonly [Field in Exclude<keyof StoredWorkItem, "id">]: undefined extends StoredWorkItem[Field]
    ? Required<StoredWorkItem>[Field] | null
    : StoredWorkItem[Field];
};

export function toStoredWorkItem(row: WorkItemRow): StoredWorkItem {
  return {
    principal: row.principal,
    threadId: row.threadId,
    id: JSON.parse(row.idJson),
    runId: row.runId ?? undefined,
    dueAt: row.dueAt ?? undefined,
    eventName: row.eventName ?? undefined,
    eventPayload: row.eventPayload ?? undefined,
    role: row.role ?? undefined,
    createdAt: row.createdAt,
    data: row.data,
  };
}

/** The steps of one `claimWork` call in an SQL store, whose queries cannot tell whether an owner is alive. */
export interface ClaimSteps {
  /**
   * Finds up to `limit` claimable items without writing, skipping threads that are attached to one of `liveOwnerIds`.
   * For each item, `ownerIds` has the other owner that its thread is attached to, or `null`.
   */
  findCandidates(liveOwnerIds: string[]): Promise<{ ownerIds: (string | null)[]; nextDueAt: number | null }>;
  findDeadOwners(ownerIds: string[]): Promise<Set<string>>;
  /** Leases up to `limit` claimable items whose thread is attached to no other owner than one of `deadOwnerIds`. */
  leaseItems(deadOwnerIds: string[]): Promise<WorkItemRow[]>;
}

export async function claimWorkItems({ now, leaseMs }: ClaimRequest, steps: ClaimSteps): Promise<ClaimResult> {
  const liveOwnerIds: string[] = [];
  while (true) {
    const candidates = await steps.findCandidates(liveOwnerIds);
    const nextDueAt = candidates.nextDueAt ?? undefined;
    if (candidates.ownerIds.length === 0) return { items: [], nextDueAt };
    const ownerIds = new Set(candidates.ownerIds.filter((ownerId) => ownerId !== null));
    const deadOwnerIds = await steps.findDeadOwners([...ownerIds]);
    if (deadOwnerIds.size < ownerIds.size) {
      liveOwnerIds.push(...ownerIds.difference(deadOwnerIds));
      continue;
    }
    const items = (await steps.leaseItems([...deadOwnerIds])).map(toStoredWorkItem);
    // If another connection claimed the candidates first, its leases expire at about the same time.
    return { items, nextDueAt: leaseMs > 0 ? Math.min(nextDueAt ?? Infinity, now + leaseMs) : nextDueAt };
  }
}
