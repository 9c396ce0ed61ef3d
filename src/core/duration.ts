import { describeType } from "../util/json.ts";
import { GraphportError } from "./errors.ts";

/** The part of `Temporal.Duration` that identifies one, so that users' types need no Temporal library. */
interface TemporalDuration {
  readonly [Symbol.toStringTag]: string;
  readonly milliseconds: number;
}

/** Milliseconds, text such as "3d" or "1h 30m", or a `Temporal.Duration`. */
export type Duration = number | string | TemporalDuration;

/** A duration from now, or a `Date`, `Temporal.Instant` or `Temporal.ZonedDateTime`. */
export type DueTime = Duration | Date | { readonly epochMilliseconds: number };

const MS_PER_UNIT: Readonly<Record<string, number>> = {
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
  w: 604_800_000,
};

const UNIT_NAMES: Readonly<Record<string, string>> = {
  millisecond: "ms",
  sec: "s",
  second: "s",
  min: "m",
  minute: "m",
  hr: "h",
  hour: "h",
  day: "d",
  week: "w",
};

const MAX_DURATION_MS = 100 * 366 * 86_400_000;

/** The timestamp of September 2001. As a duration, it is over 31 years. */
const MIN_TIMESTAMP_MS = 1e12;

/** Returns milliseconds, or `undefined` unless `text` is one or more amounts, each with a unit. */
export function parseDurationText(text: string): number | undefined {
  const terms = [...text.matchAll(/\s*(\d{1,15}(?:\.\d+)?) ?([a-z]+)\s*/giy)];
  if (terms.length === 0 || terms.map(([term]) => term).join("") !== text) return undefined;
  let totalMs = 0;
  for (const [, amount, unit = ""] of terms) {
    // "M" means months in some notations and minutes in others.
    const name = unit === "M" ? "" : unit.toLowerCase();
    totalMs += Number(amount) * Number(MS_PER_UNIT[UNIT_NAMES[name.replace(/s$/, "")] ?? name]);
  }
  return Number.isNaN(totalMs) ? undefined : totalMs;
}

/** Returns the time `duration` after `now`, in milliseconds since the Unix epoch. `label` names the argument. */
export function addDuration(now: number, duration: Duration, label: string): number {
  if (Number.isFinite(duration) && (duration as number) >= MIN_TIMESTAMP_MS) {
    const problem = "it looks like a timestamp, but a number counts milliseconds from now";
    throw new GraphportError("invalid_input", `Invalid duration "${duration}" for ${label}: ${problem}.`);
  }
  const durationMs = toMilliseconds(duration, now);
  if (durationMs !== undefined && durationMs >= 0 && durationMs <= MAX_DURATION_MS) return Math.ceil(now + durationMs);
  const isPrintable = typeof duration === "number" || typeof duration === "string" || durationMs !== undefined;
  const actual = isPrintable ? `"${String(duration).slice(0, 80)}"` : describeType(duration);
  const expected = 'milliseconds, text such as "30s" or "3d", or a Temporal.Duration, from 0 to 100 years';
  throw new GraphportError("invalid_input", `Invalid duration ${actual} for ${label}: expected ${expected}.`);
}

/** Like `addDuration`, but also takes a point in time. One in the past is due at `now`. */
export function resolveDueTime(now: number, dueTime: DueTime, label: string): number {
  const time =
    dueTime instanceof Date ? dueTime.getTime() : (dueTime as { epochMilliseconds?: unknown })?.epochMilliseconds;
  if (typeof time !== "number") return addDuration(now, dueTime as Duration, label);
  if (time - now <= MAX_DURATION_MS) return Math.ceil(Math.max(time, now));
  throw new GraphportError("invalid_input", `Invalid time "${dueTime}" for ${label}: expected one within 100 years.`);
}

function toMilliseconds(duration: Duration, now: number): number | undefined {
  if (typeof duration === "number") return duration;
  if (typeof duration === "string") return parseDurationText(duration);
  if (duration?.[Symbol.toStringTag] !== "Temporal.Duration") return undefined;
  // The length of a month or a year depends on where it starts.
  const relativeTo = Temporal.Instant.fromEpochMilliseconds(now).toZonedDateTimeISO("UTC");
  try {
    return Temporal.Duration.from(String(duration)).total({ unit: "milliseconds", relativeTo });
  } catch {
    // The end is outside the range of dates.
    return Infinity;
  }
}
