import { expect, test } from "vitest";
import { Receiver } from "ws";
import { encodeTextFrames } from "../../src/protocols/acp/remote/websocket-frames.ts";

test("ws decodes frames at each boundary of the payload length encoding", () => {
  const sizes = [0, 1, 125, 126, 127, 65_535, 65_536];
  const messages = [...sizes.map((size) => "x".repeat(size)), "é".repeat(63), "😀".repeat(16_384), "last"];
  const received: string[] = [];
  const receiver = new Receiver().on("message", (data, isBinary) => received.push(isBinary ? "binary" : String(data)));
  receiver.write(encodeTextFrames(messages));
  expect(received).toEqual(messages);
});
