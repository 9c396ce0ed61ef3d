import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { describe, expect, test, vi } from "vitest";
import type { EventStream } from "../../../src/transport/http/index.ts";
import { connectHttp2, createCatchAllRoute, requestHttp1, startServer } from "./fixture.ts";

const CLIENTS = [
  ["HTTP/1.1", async (url) => (await once(get(url), "response"))[0].on("error", () => {})],
  [
    "HTTP/2",
    async (url) => {
      const stream = connectHttp2(url)
        .request({ ":path": "/" })
        .on("error", () => {});
      await once(stream, "response");
      return stream;
    },
  ],
] as const;

test("a stream that ends in its first event loop iteration is sent with a Content-Length", async () => {
  const route = createCatchAllRoute((context) => {
    const stream = context.openEventStream();
    stream.send("1", "a");
    stream.send("é");
    stream.end();
  });
  expect(await requestHttp1((await startServer({}, route)).url)).toMatchObject({
    body: "id: a\ndata: 1\n\ndata: é\n\n",
    headers: { "content-length": "25", "cache-control": "no-cache", "x-accel-buffering": "no" },
  });
});

describe.each(CLIENTS)("over %s", (_version, sendRequest) => {
  async function openStream(options = {}, timeouts = {}) {
    const onClose = vi.fn();
    const onDrain = vi.fn();
    const streams: EventStream[] = [];
    const route = createCatchAllRoute((context) => {
      streams.push(context.openEventStream({ onClose, onDrain, ...options }));
    });
    const reader = await sendRequest((await startServer({ timeouts }, route)).url);
    return { stream: streams[0], reader, onClose, onDrain };
  }

  test("an idle stream sends keep-alive comments and outlasts every timeout", async () => {
    const { stream, reader } = await openStream(
      { keepAliveIntervalMs: 50, writeTimeoutMs: 100 },
      { idleMs: 300, requestMs: 300, headersMs: 300 },
    );
    let received = "";
    for await (const chunk of reader) {
      received += chunk;
      if (received.split(": keep-alive\n\n").length > 12) {
        stream.send("last");
        stream.end();
      }
    }
    expect(received).toMatch(/data: last\n\n$/);
  });

  test("send() returns false under backpressure, and onDrain is called when the buffer drains", async () => {
    const { stream, reader, onDrain } = await openStream();
    let sentCount = 1;
    while (stream.send("x".repeat(1000))) sentCount++;
    const received = text(reader);
    await vi.waitFor(() => expect(onDrain).toHaveBeenCalledOnce(), 10_000);
    stream.end();
    expect((await received).match(/^data: x{1000}$/gm)).toHaveLength(sentCount);
  });

  test("a client that stops reading is disconnected after writeTimeoutMs", async () => {
    const { stream, onClose } = await openStream({ writeTimeoutMs: 50 });
    stream.send("x".repeat(32 << 20));
    await vi.waitFor(() => expect(onClose).toHaveBeenCalledOnce(), 10_000);
  });

  test("a client disconnect closes the stream", async () => {
    const { stream, reader, onClose } = await openStream();
    reader.destroy();
    await vi.waitFor(() => expect(onClose).toHaveBeenCalledOnce(), 10_000);
    expect([stream.isClosed, stream.send("late")]).toEqual([true, false]);
  });
});
