/**
 * Measures the time for which a task is blocked on a person or on a shutdown. A task with a subgraph is blocked while
 * all tasks of that subgraph are.
 */
export class WaitTracker {
  listener: ((isWaiting: boolean) => void) | undefined;
  readonly #parent: WaitTracker | undefined;
  #waitCount = 0;
  #childCount = 0;
  #waitingChildCount = 0;
  #waitStartTime: number | undefined;
  #completedWaitMs = 0;
  #isClosed = false;

  constructor(parent?: WaitTracker) {
    this.#parent = parent;
    if (parent) parent.#adjustChildCounts(1, 0);
  }

  get totalWaitMs(): number {
    return this.#completedWaitMs + (this.#waitStartTime === undefined ? 0 : performance.now() - this.#waitStartTime);
  }

  async trackWait<T>(promise: Promise<T>): Promise<T> {
    this.#waitCount++;
    this.#updateState();
    try {
      return await promise;
    } finally {
      this.#waitCount--;
      this.#updateState();
    }
  }

  close(): void {
    this.#isClosed = true;
    if (this.#parent) this.#parent.#adjustChildCounts(-1, this.#waitStartTime === undefined ? 0 : -1);
  }

  #adjustChildCounts(childDelta: number, waitingChildDelta: number): void {
    this.#childCount += childDelta;
    this.#waitingChildCount += waitingChildDelta;
    this.#updateState();
  }

  #updateState(): void {
    const isWaiting = this.#childCount > 0 ? this.#waitingChildCount === this.#childCount : this.#waitCount > 0;
    if (this.#isClosed || isWaiting === (this.#waitStartTime !== undefined)) return;
    this.#completedWaitMs = this.totalWaitMs;
    this.#waitStartTime = isWaiting ? performance.now() : undefined;
    this.listener?.(isWaiting);
    if (this.#parent) this.#parent.#adjustChildCounts(0, isWaiting ? 1 : -1);
  }
}
