/**
 * Calls `attempt` until it resolves to true, waiting `delayMs` between calls. Returns a function that stops polling.
 *
 * Polling is suspended while the tab is hidden, because browsers allow six HTTP/1.1 connections per origin and
 * background tabs would exhaust them.
 */
export function startPolling(attempt: (signal: AbortSignal) => Promise<boolean>, delayMs: number): () => void {
  let controller: AbortController | undefined;
  let timerId: number | undefined;

  function cancelAttempt(): void {
    controller?.abort();
    clearTimeout(timerId);
  }

  function stopPolling(): void {
    cancelAttempt();
    document.removeEventListener("visibilitychange", startAttempt);
  }

  async function startAttempt(): Promise<void> {
    cancelAttempt();
    if (document.hidden) return;
    controller = new AbortController();
    const { signal } = controller;
    const isDone = await attempt(signal);
    if (signal.aborted) return;
    if (isDone) stopPolling();
    else timerId = window.setTimeout(startAttempt, delayMs);
  }

  document.addEventListener("visibilitychange", startAttempt);
  void startAttempt();
  return stopPolling;
}
