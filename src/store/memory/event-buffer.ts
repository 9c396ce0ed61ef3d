import type { EventRequest } from "../store.ts";
import { SortedList } from "./sorted-list.ts";

interface Expiring {
  readonly expiresAt: number;
  readonly insertionOrder: number;
}

interface BufferedEvent extends Expiring {
  readonly name: string;
  readonly payload: string;
}

function compareByExpiry(a: Expiring, b: Expiring): number {
  return a.expiresAt - b.expiresAt || a.insertionOrder - b.insertionOrder;
}

/** One agent's undelivered events, and the idempotency keys of the events that it has accepted. */
export class EventBuffer {
  /** Each set is in insertion order. */
  readonly #eventsByName = new Map<string, Set<BufferedEvent>>();
  readonly #eventsByExpiry = new SortedList<BufferedEvent>(compareByExpiry);
  readonly #keys = new Set<string>();
  readonly #keysByExpiry = new SortedList<Expiring & { readonly key: string }>(compareByExpiry);
  #payloadBytes = 0;
  #insertionCount = 0;

  removeExpired(now: number): void {
    const isExpired = ({ expiresAt }: Expiring): boolean => expiresAt <= now;
    for (const event of [...this.#eventsByExpiry.iteratePrefix(isExpired)]) this.#removeEvent(event);
    for (const record of [...this.#keysByExpiry.iteratePrefix(isExpired)]) {
      this.#keysByExpiry.delete(record);
      this.#keys.delete(record.key);
    }
  }

  isDuplicate(event: EventRequest): boolean {
    return event.idempotencyKey !== undefined && this.#keys.has(toScopedKey(event));
  }

  recordKey(event: EventRequest): void {
    if (event.idempotencyKey === undefined) return;
    const key = toScopedKey(event);
    this.#insertionCount++;
    this.#keys.add(key);
    this.#keysByExpiry.add({ key, expiresAt: event.expiresAt, insertionOrder: this.#insertionCount });
  }

  /** Returns `false` if the event would exceed one of its limits. */
  addEvent({ name, payload, expiresAt, maxBufferedEvents, maxBufferedBytes }: EventRequest): boolean {
    const payloadBytes = this.#payloadBytes + Buffer.byteLength(payload);
    if (this.#eventsByExpiry.size >= maxBufferedEvents || payloadBytes > maxBufferedBytes) return false;
    this.#payloadBytes = payloadBytes;
    this.#insertionCount++;
    const event = { name, payload, expiresAt, insertionOrder: this.#insertionCount };
    this.#eventsByName.getOrInsertComputed(name, () => new Set()).add(event);
    this.#eventsByExpiry.add(event);
    return true;
  }

  /** Removes the oldest event named `name` that has not expired at `now`, and returns its payload. */
  takePayload(name: string, now: number): string | undefined {
    const events = this.#eventsByName.get(name);
    const event = events?.values().find(({ expiresAt }) => expiresAt > now);
    if (!event) return undefined;
    this.#removeEvent(event);
    return event.payload;
  }

  #removeEvent(event: BufferedEvent): void {
    this.#eventsByExpiry.delete(event);
    const events = this.#eventsByName.get(event.name) as Set<BufferedEvent>;
    events.delete(event);
    if (events.size === 0) this.#eventsByName.delete(event.name);
    this.#payloadBytes -= Buffer.byteLength(event.payload);
  }
}

function toScopedKey({ name, idempotencyKey }: EventRequest): string {
  return JSON.stringify([name, idempotencyKey]);
}
