const RENDER_INTERVAL_MS = 40;

/** Returns a function that schedules `render`. All calls within `RENDER_INTERVAL_MS` result in one trailing call. */
export function throttleRender(render: () => void): () => void {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    setTimeout(() => {
      isScheduled = false;
      render();
    }, RENDER_INTERVAL_MS);
  };
}
