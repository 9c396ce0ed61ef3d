import { isDeepStrictEqual } from "node:util";
import type { State, Update } from "../core/program.ts";
import { describeType } from "../util/json.ts";
import { type AnyChannel, type ChannelKind, getChannelKind, list, value } from "./channel.ts";
import { type GraphDescription, isArrayKind, parseChannelDescription } from "./description.ts";
import { isMessage, messages } from "./messages.ts";
import { expandPublications } from "./publication.ts";
import { ChannelSchema } from "./schema.ts";
import { getSummaryValues } from "./summary.ts";

/** Distinguishes a value of `undefined` from a value that could not be computed. */
export interface KnownValue {
  readonly value: unknown;
}

interface ChannelLog {
  readonly base: KnownValue | undefined;
  readonly updates: unknown[];
  /** The value after the first `updateCount` updates. */
  summary?: KnownValue & { readonly updateCount: number };
}

const EMPTY_LOG: ChannelLog = { base: undefined, updates: [] };

const CHANNELS_BY_KIND: Readonly<Record<Exclude<ChannelKind, "reducer">, AnyChannel>> = {
  value: value<unknown>(undefined),
  list: list(),
  messages: messages(),
};

/** The data that an earlier version of one graph stored, by channel, compared with the graph's current channels. */
export class StoredChannels {
  /** The channels that the earlier version declared. Formats 1 and 2 show only those that have data. */
  readonly oldNames: readonly string[];
  readonly #schema: ChannelSchema;
  readonly #descriptions: Map<string, ReturnType<typeof parseChannelDescription>> | undefined;
  readonly #logs: Map<string, ChannelLog>;
  /** The same logs with the edits of publications, which only a `messages()` channel applies. */
  readonly #publishedLogs: Map<string, ChannelLog>;

  constructor(
    schema: ChannelSchema,
    description: GraphDescription | undefined,
    { base, writes }: { readonly base?: State; readonly writes: readonly Update[] },
  ) {
    this.#schema = schema;
    this.#descriptions =
      description &&
      new Map(Object.entries(description.channels).map(([name, item]) => [name, parseChannelDescription(item)]));
    const expandedWrites = expandPublications(writes);
    this.#publishedLogs = groupByChannel(base, expandedWrites);
    this.#logs = expandedWrites === writes ? this.#publishedLogs : groupByChannel(base, writes);
    this.oldNames = [...(this.#descriptions ?? this.#publishedLogs).keys()];
  }

  hasData(name: string): boolean {
    const { base, updates } = this.#publishedLogs.get(name) ?? EMPTY_LOG;
    return (
      updates.length > 0 || (base !== undefined && !isDeepStrictEqual(base, this.#descriptions?.get(name)?.initial))
    );
  }

  /** Returns the kind that the channel had, if it is known and differs from the current one. */
  getChangedKind(name: string): ChannelKind | undefined {
    const oldKind = this.#descriptions?.get(name)?.kind;
    const channel = this.#schema.channels.get(name);
    return channel && oldKind !== getChannelKind(channel) ? oldKind : undefined;
  }

  /**
   * Returns the current channels to which `oldName` may have been renamed: the new ones or, without a description,
   * those that have no data and could hold its data.
   */
  findRenameCandidates(oldName: string): string[] {
    const addedNames = [...this.#schema.channels.keys()].filter((name) => !this.oldNames.includes(name));
    if (this.#descriptions) return addedNames;
    return addedNames.filter((name) => {
      const channel = this.#schema.channels.get(name) as AnyChannel;
      const folded = this.#foldChannel(oldName, channel);
      const values = [channel.initial ?? null, folded?.value ?? null];
      return folded && (values.includes(null) || describeType(values[0]) === describeType(values[1]));
    });
  }

  /** Returns the value that the current graph computes from the data, unless its channel rejects the data. */
  computeCurrentValue(name: string): KnownValue | undefined {
    const channel = this.#schema.channels.get(name);
    return channel && this.#foldChannel(name, channel);
  }

  /** Returns the value that the earlier version computed, if it can be rebuilt. */
  computeOldValue(name: string): KnownValue | undefined {
    const description = this.#descriptions?.get(name);
    if (!description) return this.computeCurrentValue(name) ?? this.#inferOldValue(name);
    const { kind } = description;
    const { base, updates, summary } = this.#getLog(name, kind);
    const currentChannel = this.getChangedKind(name) ? undefined : this.#schema.channels.get(name);
    const start = summary ?? base ?? description.initial ?? (currentChannel && { value: currentChannel.initial });
    const remainingUpdates = updates.slice(summary?.updateCount);
    if (kind === "value") return { value: updates.length > 0 ? updates.at(-1) : start?.value };
    if (updates.length === 0 && !start) return { value: undefined };
    if (remainingUpdates.length === 0 || !start) return start && { value: start.value };
    const channel = kind === "reducer" ? currentChannel : CHANNELS_BY_KIND[kind];
    return channel && foldUpdates(channel, start.value, remainingUpdates);
  }

  /** Formats 1 and 2 do not store a channel's kind, so it is that of the channels that may have replaced it. */
  #inferOldValue(name: string): KnownValue | undefined {
    const { base, updates } = this.#logs.get(name) ?? EMPTY_LOG;
    if (updates.length === 0) return base;
    const [first, ...others] = this.findRenameCandidates(name).map((candidate) =>
      this.#foldChannel(name, this.#schema.channels.get(candidate) as AnyChannel),
    );
    if (first && others.every((other) => isDeepStrictEqual(other, first))) return first;
    return updates.length === 1 && !base ? { value: updates[0] } : undefined;
  }

  #foldChannel(name: string, channel: AnyChannel): KnownValue | undefined {
    const { base, updates } = this.#getLog(name, getChannelKind(channel));
    if (base && !canHoldValue(channel, base.value)) return undefined;
    return foldUpdates(channel, base?.value, updates);
  }

  #getLog(name: string, kind: ChannelKind): ChannelLog {
    return (kind === "messages" ? this.#publishedLogs : this.#logs).get(name) ?? EMPTY_LOG;
  }
}

export function canHoldValue(channel: AnyChannel, channelValue: unknown): boolean {
  const kind = getChannelKind(channel);
  if (!isArrayKind(kind)) return true;
  return Array.isArray(channelValue) && (kind === "list" || channelValue.every(isMessage));
}

/** A `start` of `undefined` means the channel's initial value. Returns `undefined` if the channel rejects an update. */
function foldUpdates(channel: AnyChannel, start: unknown, updates: readonly unknown[]): KnownValue | undefined {
  const writes = updates.map((update) => ({ value: update }));
  try {
    return { value: new ChannelSchema({ value: channel }).mergeFrozen({ value: start }, writes).value };
  } catch {
    return undefined;
  }
}

function groupByChannel(base: State | undefined, writes: readonly Update[]): Map<string, ChannelLog> {
  const logs = new Map<string, ChannelLog>();
  const getLog = (name: string): ChannelLog => logs.getOrInsertComputed(name, () => ({ base: undefined, updates: [] }));
  for (const [name, baseValue] of Object.entries(base ?? {})) {
    if (baseValue !== undefined) logs.set(name, { base: { value: baseValue }, updates: [] });
  }
  for (const update of writes) {
    const summaryValues = getSummaryValues(update);
    for (const [name, item] of Object.entries(summaryValues ?? update)) {
      if (item === undefined) continue;
      const log = getLog(name);
      if (summaryValues) log.summary = { value: item, updateCount: log.updates.length };
      else log.updates.push(item);
    }
  }
  return logs;
}
