import type { Failure } from "../../core/errors.ts";
import { type Logger, toFailure } from "../../core/logger.ts";
import { type Cursor, formatCursor, type Position } from "../../events/cursor.ts";
import { type EventByType, isLifecycleEvent, type RunEvent } from "../../events/events.ts";
import type { RunLog, RunLogListener } from "./run-log.ts";

/** `lost` is never stored. It means that this process can deliver no more events: it is closing, or its store failed. */
export type WatchEvent = RunEvent | { readonly type: "lost"; readonly failure: Failure };

export type WatchListener = (event: WatchEvent, watcher: Watcher) => void;

/** A subscription to a run's events. It closes automatically after `ended` or `lost`. */
export interface Watcher extends Disposable {
  /** The position after the last delivered event. */
  readonly cursor: Cursor;
  /** The index of the last delivered event, as `retracted` events count. The chunks of one text event share it. */
  readonly eventIndex: number;
  /** A paused watcher holds only its cursor, so it buffers nothing and never blocks the run. */
  pause(): void;
  resume(): void;
  close(): void;
}

interface SubscriptionOptions {
  readonly from: Position;
  readonly listener: WatchListener;
  readonly logger: Logger;
}

export class RunSubscription implements Watcher, RunLogListener {
  readonly #run: RunLog;
  readonly #listener: WatchListener;
  readonly #logger: Logger;
  #lifecycleEventCount: number;
  #index: number;
  #offset: number;
  /** The next chunk of the text event at `#index`. It is unknown if the subscription started inside that event. */
  #chunkIndex: number | undefined;
  /** A retraction of rolled-back events. It is not in the log, and is delivered before any event that is. */
  #pendingRetraction: WatchEvent | undefined;
  #failure: Failure | undefined;
  #isPaused = false;
  #isDelivering = false;

  constructor(run: RunLog, { from, listener, logger }: SubscriptionOptions) {
    this.#run = run;
    this.#listener = listener;
    this.#logger = logger;
    this.#lifecycleEventCount = from.lifecycleEventCount;
    this.#index = from.index;
    this.#offset = from.offset;
    this.#chunkIndex = from.offset === 0 ? 0 : undefined;
    run.listeners.add(this);
  }

  get cursor(): Cursor {
    return formatCursor({ lifecycleEventCount: this.#lifecycleEventCount, index: this.#index, offset: this.#offset });
  }

  get eventIndex(): number {
    return this.#offset > 0 ? this.#index : this.#index - 1;
  }

  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    this.#isPaused = false;
    this.#deliverEvents();
  }

  close(): void {
    this.#run.listeners.delete(this);
  }

  [Symbol.dispose](): void {
    this.close();
  }

  onProgress(): void {
    this.#deliverEvents();
  }

  onRollBack(eventCount: number): void {
    if (this.#index < eventCount || (this.#index === eventCount && this.#offset === 0)) return;
    this.#seekToEvent(eventCount);
    this.#pendingRetraction = { type: "retracted", task: "", from: eventCount };
    this.#deliverEvents();
  }

  onFailure(failure: Failure): void {
    this.#failure = failure;
    this.#deliverEvents();
  }

  #deliverEvents(): void {
    if (this.#isDelivering) return;
    this.#isDelivering = true;
    try {
      while (!this.#isPaused && this.#run.listeners.has(this)) {
        const event = this.#takeNextEvent();
        if (!event) break;
        if (event.type === "ended" || event.type === "lost") this.close();
        this.#listener(event, this);
      }
    } catch (error) {
      // An exception in a listener must not fail the run, so it is only logged.
      this.close();
      toFailure(error, this.#logger, { runId: this.#run.id });
    } finally {
      this.#isDelivering = false;
    }
  }

  #takeNextEvent(): WatchEvent | undefined {
    const retraction = this.#pendingRetraction;
    this.#pendingRetraction = undefined;
    if (retraction) return retraction;
    const { events, visibleCount } = this.#run;
    while (this.#index < visibleCount) {
      const event = events[this.#index] as RunEvent;
      if (event.type !== "text" && event.type !== "thought") {
        if (isLifecycleEvent(event)) this.#lifecycleEventCount++;
        this.#seekToEvent(this.#index + 1);
        return event;
      }
      if (this.#offset < event.text.length) return this.#takeNextChunk(event);
      // The last text event may still grow.
      if (this.#index + 1 === visibleCount) break;
      this.#seekToEvent(this.#index + 1);
    }
    return this.#failure && { type: "lost", failure: this.#failure };
  }

  #takeNextChunk({ type, task, stepKey, text: mergedText }: EventByType<"text" | "thought">): RunEvent {
    const chunks = this.#run.textChunks[this.#index];
    const chunk = this.#chunkIndex === undefined ? undefined : chunks?.[this.#chunkIndex];
    const text = chunk ?? mergedText.slice(this.#offset);
    this.#chunkIndex = chunk === undefined ? (chunks?.length ?? 1) : (this.#chunkIndex as number) + 1;
    this.#offset += text.length;
    return { type, task, stepKey, text };
  }

  #seekToEvent(index: number): void {
    this.#index = index;
    this.#offset = 0;
    this.#chunkIndex = 0;
  }
}
