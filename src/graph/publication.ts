import type { NestedWrites, Publication, PublicationRequest, Update } from "../core/program.ts";
import { WAITING_TOOL_RESULT } from "../core/reply.ts";
import {
  createCancelledResult,
  findLastReplacement,
  getAppendedMessages,
  type Message,
  type OpenCall,
  OpenCallList,
  Substitution,
} from "./messages.ts";

/** The stored key of a publication's edits. `expandPublications` converts them to writes. */
const EDITS_KEY = "@publication";

/** A scope is "" for the root graph. A subgraph's is its parent's scope followed by one segment. */
const ROOT_SCOPE = "";

/** A tool result that stands in the thread's history for the result of an open call. */
interface Placeholder extends OpenCall {
  readonly id: string;
  readonly scope: string;
}

/** A stored change to the thread's history. The edits of a run also record what it has published. */
type Edit =
  /** Message number `index` of the writes that follow takes the position of `placeholderId`, or else is a duplicate. */
  | { readonly type: "redirect"; readonly index: number; readonly placeholderId?: string }
  /** A message of an unfinished subgraph takes the position of `placeholderId`, or else is appended. */
  | { readonly type: "message"; readonly scope: string; readonly message: Message; readonly placeholderId?: string }
  | ({ readonly type: "wait" } & Placeholder)
  /** The call gets no result, or no longer exists. */
  | { readonly type: "cancel" | "remove"; readonly placeholderId: string; readonly callId: string }
  /** The first `writeCount` writes of `scope` are published, and its earlier subgraphs have finished. */
  | { readonly type: "advance"; readonly scope: string; readonly writeCount: number };

interface CachedPublisher {
  readonly publisher: MessagePublisher;
  readonly publicationCount: number;
  readonly lastPublication: Publication;
}

// Replaying a run's earlier publications at each of its pauses would take quadratic time.
const cachedPublishers = new WeakMap<readonly Publication[], CachedPublisher>();

/**
 * Returns the edits that keep the `messages` channel of a thread valid for a model while a run is paused. In `request`,
 * `nestedWrites` must list only subgraphs that share that channel with the root graph.
 */
export function prepareMessagesPublication(request: PublicationRequest): Publication {
  const { previous } = request;
  const cached = cachedPublishers.get(previous);
  const isCacheValid =
    cached?.publicationCount === previous.length &&
    cached.lastPublication.prefix === previous.at(-1)?.prefix &&
    cached.lastPublication.suffix === previous.at(-1)?.suffix;
  const publisher = isCacheValid ? cached.publisher : new MessagePublisher(request.runId, previous);
  const lastPublication = publisher.publish(request);
  cachedPublishers.set(previous, { publisher, publicationCount: previous.length + 1, lastPublication });
  return lastPublication;
}

/** Converts the edits in `writes` to updates of the `messages` channel. */
export function expandPublications(writes: readonly Update[]): readonly Update[] {
  if (!writes.some(getEdits)) return writes;
  let redirects = new Map<number, string | undefined>();
  let messageCount = 0;
  const redirectMessage = (message: Message): (Message | Substitution)[] => {
    const index = messageCount++;
    const placeholderId = redirects.get(index);
    if (!redirects.delete(index)) return [message];
    return placeholderId === undefined ? [] : [new Substitution(placeholderId, message)];
  };
  return writes.map((update) => {
    const edits = getEdits(update);
    if (edits) {
      redirects = new Map(
        edits.flatMap((edit) => (edit.type === "redirect" ? [[edit.index, edit.placeholderId]] : [])),
      );
      messageCount = 0;
      return { messages: edits.flatMap(toHistoryChanges) };
    }
    if (redirects.size === 0 || !Array.isArray(update.messages)) return update;
    return { ...update, messages: update.messages.flatMap(redirectMessage) };
  });
}

function toHistoryChanges(edit: Edit): (Message | Substitution)[] {
  switch (edit.type) {
    case "message":
      return [edit.placeholderId === undefined ? edit.message : new Substitution(edit.placeholderId, edit.message)];
    case "wait":
      return [{ id: edit.id, role: "tool", toolCallId: edit.callId, content: WAITING_TOOL_RESULT }];
    case "cancel":
      return [new Substitution(edit.placeholderId, createCancelledResult(edit.callId))];
    case "remove":
      return [new Substitution(edit.placeholderId, undefined)];
    case "redirect":
    case "advance":
      return [];
  }
}

function getEdits(update: Update | undefined): readonly Edit[] | undefined {
  return update?.[EDITS_KEY] as readonly Edit[] | undefined;
}

function toUpdate(edits: readonly Edit[]): Update | undefined {
  return edits.length > 0 ? { [EDITS_KEY]: edits } : undefined;
}

function isDescendantScope(scope: string, ancestor: string): boolean {
  return scope.startsWith(`${ancestor}/`);
}

/** Pairs each subgraph's writes with a scope that stays the same until its parent commits. */
function assignScopes(nestedWrites: readonly NestedWrites[]): [scope: string, writes: readonly Update[]][] {
  const scopesByDepth = [ROOT_SCOPE];
  const taskCounts = new Map<string, number>();
  return nestedWrites.map(({ path, writes }) => {
    const nodeScope = `${scopesByDepth[path.length - 1]}/${JSON.stringify(path.at(-1))}`;
    const taskIndex = taskCounts.get(nodeScope) ?? 0;
    taskCounts.set(nodeScope, taskIndex + 1);
    scopesByDepth[path.length] = nodeScope + taskIndex;
    return [nodeScope + taskIndex, writes];
  });
}

/** What one run has added to its thread's history besides the writes of its root graph. */
class MessagePublisher {
  readonly #runId: string;
  /** By id, oldest first. */
  readonly #placeholders = new Map<string, Placeholder>();
  /** By subgraph: its published messages, which its parent will write again when it finishes. */
  readonly #publishedMessages = new Map<string, Message[]>();
  readonly #publishedWriteCounts = new Map<string, number>();
  #placeholderCount = 0;
  #newEdits: Edit[] = [];

  constructor(runId: string, previous: readonly Publication[]) {
    this.#runId = runId;
    for (const { prefix, suffix } of previous) {
      for (const edit of [...(getEdits(prefix) ?? []), ...(getEdits(suffix) ?? [])]) this.#applyEdit(edit);
    }
  }

  publish({ writes, nestedWrites, isFinal }: PublicationRequest): Publication {
    const openCalls = this.#publishRootWrites(writes);
    if (isFinal) this.#closePlaceholders("cancel", () => true);
    const prefix = toUpdate(this.#newEdits.splice(0));
    this.#addPlaceholders(ROOT_SCOPE, openCalls);
    for (const [scope, scopeWrites] of assignScopes(nestedWrites)) this.#publishNestedWrites(scope, scopeWrites);
    return { prefix, suffix: toUpdate(this.#newEdits.splice(0)) };
  }

  /** Returns the calls that have neither a result nor a placeholder. */
  #publishRootWrites(writes: readonly Update[]): OpenCall[] {
    const replacement = findLastReplacement(writes);
    if (!replacement) {
      const messages = getAppendedMessages(writes);
      return messages.length > 0 ? this.#publishMessages(ROOT_SCOPE, messages, 0) : [];
    }
    // The run's own history replaces the thread's, so nothing that it has published remains.
    this.#closePlaceholders("remove", () => true);
    this.#addEdit({ type: "advance", scope: ROOT_SCOPE, writeCount: 0 });
    const { history, laterWrites } = replacement;
    const lastGroup = history.slice(history.findLastIndex(({ role }) => role !== "tool"));
    return this.#publishMessages(ROOT_SCOPE, [...lastGroup, ...getAppendedMessages(laterWrites)], 0);
  }

  /** A subgraph's `{ replace }` takes effect only when the root graph commits it. */
  #publishNestedWrites(scope: string, writes: readonly Update[]): void {
    const messages = getAppendedMessages(writes.slice(this.#publishedWriteCounts.get(scope) ?? 0));
    if (messages.length > 0) this.#addPlaceholders(scope, this.#publishMessages(scope, messages, writes.length));
  }

  /** Returns the calls in `messages` that have neither a result nor a placeholder. */
  #publishMessages(scope: string, messages: readonly Message[], writeCount: number): OpenCall[] {
    const duplicateScopes = this.#indexDescendantMessages(scope);
    if (scope !== ROOT_SCOPE || duplicateScopes.size > 0) this.#addEdit({ type: "advance", scope, writeCount });
    const openCalls = new OpenCallList();
    // Call ids can repeat, so a result is matched within the subgraph of the preceding message.
    let authorScope = scope;
    for (const [index, message] of messages.entries()) {
      const duplicateScope =
        duplicateScopes.size > 0 ? duplicateScopes.get(JSON.stringify(message))?.shift() : undefined;
      if (duplicateScope !== undefined) {
        authorScope = duplicateScope;
        if (scope === ROOT_SCOPE) this.#addEdit({ type: "redirect", index });
        continue;
      }
      const placeholderId = openCalls.addMessage(message) ? undefined : this.#findPlaceholder(message, authorScope)?.id;
      if (scope !== ROOT_SCOPE) this.#addEdit({ type: "message", scope, message, placeholderId });
      else if (placeholderId !== undefined) this.#addEdit({ type: "redirect", index, placeholderId });
      if (message.id !== undefined) this.#reconcilePlaceholders(message, openCalls);
    }
    return openCalls.items;
  }

  /** Maps the JSON text of each message that a subgraph within `scope` has published to those subgraphs. */
  #indexDescendantMessages(scope: string): Map<string, string[]> {
    const scopesByMessage = new Map<string, string[]>();
    for (const [otherScope, messages] of this.#publishedMessages) {
      if (!isDescendantScope(otherScope, scope)) continue;
      for (const message of messages) scopesByMessage.getOrInsert(JSON.stringify(message), []).push(otherScope);
    }
    return scopesByMessage;
  }

  #findPlaceholder({ toolCallId }: Message, authorScope: string): Placeholder | undefined {
    if (toolCallId === undefined) return undefined;
    const candidates = [...this.#placeholders.values()].filter(({ callId }) => callId === toolCallId);
    return candidates.find(({ scope }) => scope === authorScope) ?? candidates[0];
  }

  /** A message that replaces an earlier one by id keeps the placeholders of the calls that it still has. */
  #reconcilePlaceholders({ id: messageId }: Message, openCalls: OpenCallList): void {
    for (const placeholder of this.#placeholders.values()) {
      if (placeholder.messageId !== messageId) continue;
      const { id: placeholderId, callId } = placeholder;
      const index = openCalls.items.findIndex((call) => call.messageId === messageId && call.callId === callId);
      if (index >= 0) openCalls.items.splice(index, 1);
      else this.#addEdit({ type: "remove", placeholderId, callId });
    }
  }

  /** A scope that makes new calls no longer waits for its earlier ones. */
  #addPlaceholders(scope: string, calls: readonly OpenCall[]): void {
    const messageIds = new Set(calls.map(({ messageId }) => messageId).filter((id) => id !== undefined));
    const isSuperseded = (call: Placeholder): boolean =>
      call.scope === scope && !messageIds.has(call.messageId as string);
    if (calls.length > 0) this.#closePlaceholders("cancel", isSuperseded);
    for (const call of calls) {
      this.#addEdit({ type: "wait", id: `${this.#runId}:waiting:${this.#placeholderCount}`, scope, ...call });
    }
  }

  #closePlaceholders(type: "cancel" | "remove", predicate: (placeholder: Placeholder) => boolean): void {
    for (const placeholder of this.#placeholders.values()) {
      if (predicate(placeholder)) this.#addEdit({ type, placeholderId: placeholder.id, callId: placeholder.callId });
    }
  }

  #addEdit(edit: Edit): void {
    this.#newEdits.push(edit);
    this.#applyEdit(edit);
  }

  #applyEdit(edit: Edit): void {
    if (edit.type === "wait") {
      this.#placeholders.set(edit.id, edit);
      this.#placeholderCount++;
    } else if (edit.type === "advance") {
      this.#advanceScope(edit.scope, edit.writeCount);
    } else {
      if (edit.placeholderId !== undefined) this.#placeholders.delete(edit.placeholderId);
      if (edit.type === "message") this.#publishedMessages.getOrInsert(edit.scope, []).push(edit.message);
    }
  }

  /** The messages of finished subgraphs are now among the writes of `scope`. */
  #advanceScope(scope: string, writeCount: number): void {
    const ownMessages = scope === ROOT_SCOPE ? [] : this.#publishedMessages.getOrInsert(scope, []);
    for (const [otherScope, messages] of this.#publishedMessages) {
      if (!isDescendantScope(otherScope, scope)) continue;
      for (const message of messages) ownMessages.push(message);
      this.#publishedMessages.delete(otherScope);
      this.#publishedWriteCounts.delete(otherScope);
    }
    this.#publishedWriteCounts.set(scope, writeCount);
  }
}
