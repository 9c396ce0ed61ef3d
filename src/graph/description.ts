import type { Json } from "../util/json.ts";
import { type AnyChannel, type ChannelKind, getChannelKind } from "./channel.ts";
import type { Plan } from "./plan.ts";
import { isSmallJson } from "./summary.ts";

const MAX_INITIAL_VALUE_BYTES = 512;

/** A kind alone has its default initial value. In `[kind]`, the initial value was too large or was not JSON. */
export type ChannelDescription =
  ChannelKind | readonly [kind: ChannelKind] | readonly [kind: ChannelKind, initial: Json];

/** The stored form of a graph's channels. */
export type GraphDescription = {
  readonly channels: Readonly<Record<string, ChannelDescription>>;
  /** By node name. */
  readonly subgraphs?: Readonly<Record<string, GraphDescription>>;
};

export function describeGraph({ schema, nodes }: Plan): GraphDescription {
  const channels = schema.channels.entries().map(([name, channel]) => [name, describeChannel(channel)]);
  const subgraphs = [...nodes].flatMap(([name, { run }]) =>
    run.subgraphPlan ? [[name, describeGraph(run.subgraphPlan)]] : [],
  );
  return {
    channels: Object.fromEntries(channels),
    subgraphs: subgraphs.length > 0 ? Object.fromEntries(subgraphs) : undefined,
  };
}

function describeChannel(channel: AnyChannel): ChannelDescription {
  const kind = getChannelKind(channel);
  const { initial } = channel;
  const isDefault = isArrayKind(kind) ? (initial as unknown[]).length === 0 : initial === undefined;
  if (isDefault) return kind;
  return isSmallJson(initial, MAX_INITIAL_VALUE_BYTES) ? [kind, initial as Json] : [kind];
}

/** `initial` is absent if the initial value was not stored. */
export function parseChannelDescription(description: ChannelDescription): {
  readonly kind: ChannelKind;
  readonly initial?: { readonly value: unknown };
} {
  if (typeof description === "string") {
    return { kind: description, initial: { value: isArrayKind(description) ? [] : undefined } };
  }
  const [kind, value] = description;
  return value === undefined ? { kind } : { kind, initial: { value } };
}

export function isArrayKind(kind: ChannelKind): boolean {
  return kind === "list" || kind === "messages";
}
