import type { ServerResponse } from "node:http";

/** Returns a function that queues an item. `flush` receives the items of each event loop iteration as one batch. */
export function createBatcher<T>(flush: (items: T[]) => void): (item: T) => void {
  const items: T[] = [];
  return (item) => {
    items.push(item);
    if (items.length === 1) setImmediate(() => flush(items.splice(0)));
  };
}

/** Starts a server-sent event stream, and returns a function that sends one event's data. Writes are batched. */
export function startEventStream(response: ServerResponse): (data: string) => void {
  response.writeHead(200, { "content-type": "text/event-stream" });
  return createBatcher((events) => response.write(`data: ${events.join("\n\ndata: ")}\n\n`));
}
