/** The number of buffered characters at which a writer applies backpressure. */
export const HIGH_WATER_MARK = 256 * 1024;

let scheduledBuffers: WriteBuffer[] = [];

function flushScheduledBuffers(): void {
  const buffers = scheduledBuffers;
  scheduledBuffers = [];
  for (const buffer of buffers) buffer.flush();
}

/**
 * Concatenates the text written during one event loop iteration and passes it to `sink` in one call, because a system
 * call costs more than encoding a message. All instances share one `setImmediate`, so `sink` must not throw.
 */
export class WriteBuffer {
  readonly #sink: (text: string) => void;
  #text = "";
  #isFlushScheduled = false;

  constructor(sink: (text: string) => void) {
    this.#sink = sink;
  }

  /** The number of buffered characters. */
  get length(): number {
    return this.#text.length;
  }

  write(text: string): void {
    this.#text += text;
    this.scheduleFlush();
  }

  /** Schedules a call of the sink at the end of this event loop iteration, even if the buffer is empty. */
  scheduleFlush(): void {
    if (this.#isFlushScheduled) return;
    this.#isFlushScheduled = true;
    scheduledBuffers.push(this);
    if (scheduledBuffers.length === 1) setImmediate(flushScheduledBuffers);
  }

  /** Calls the sink now, if a flush is scheduled. */
  flush(): void {
    if (this.#isFlushScheduled) this.#sink(this.take());
  }

  /** Removes and returns the buffered text, and cancels the scheduled flush. */
  take(): string {
    const text = this.#text;
    this.#text = "";
    this.#isFlushScheduled = false;
    return text;
  }
}
