/** A counting semaphore for synchronous callers, who are notified in FIFO order instead of awaiting. */
export class Semaphore {
  acquiredCount = 0;
  readonly #waiters = new Set<() => void>();
  readonly #capacity: number;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get isFull(): boolean {
    return this.acquiredCount >= this.#capacity;
  }

  /** On failure, `onAvailable` is called once when a permit is free, and may try again. */
  tryAcquire(onAvailable: () => void): boolean {
    if (this.isFull) {
      this.#waiters.add(onAvailable);
      return false;
    }
    this.acquiredCount++;
    return true;
  }

  release(): void {
    this.acquiredCount--;
    for (const onAvailable of this.#waiters) {
      if (this.isFull) break;
      this.#waiters.delete(onAvailable);
      onAvailable();
    }
  }
}

/** At most one permit of a semaphore. Both methods are idempotent. */
export class Permit {
  readonly #semaphore: Semaphore;
  readonly #onAvailable: () => void;
  #isAcquired = false;

  constructor(semaphore: Semaphore, onAvailable: () => void) {
    this.#semaphore = semaphore;
    this.#onAvailable = onAvailable;
  }

  tryAcquire(): boolean {
    this.#isAcquired ||= this.#semaphore.tryAcquire(this.#onAvailable);
    return this.#isAcquired;
  }

  release(): void {
    if (!this.#isAcquired) return;
    this.#isAcquired = false;
    this.#semaphore.release();
  }
}
