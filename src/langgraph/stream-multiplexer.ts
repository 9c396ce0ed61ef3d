interface TextStream {
  bufferedText: string;
  readonly emitText: (text: string) => void;
}

/**
 * Prevents the text of concurrent model calls from interleaving token by token. The oldest open stream is emitted as
 * it arrives. Any other stream is buffered until it becomes the oldest or ends.
 */
export class StreamMultiplexer {
  /** By model call id, in the order of each stream's first chunk. */
  readonly #streams = new Map<string, TextStream>();

  writeChunk(callId: string, text: string, emitText: (text: string) => void): void {
    if (text === "") return;
    const stream = this.#streams.getOrInsert(callId, { bufferedText: "", emitText });
    stream.bufferedText += text;
    this.#flushOldestStream();
  }

  endStream(callId: string): void {
    flushStream(this.#streams.get(callId));
    this.#streams.delete(callId);
    this.#flushOldestStream();
  }

  #flushOldestStream(): void {
    flushStream(this.#streams.values().next().value);
  }
}

function flushStream(stream: TextStream | undefined): void {
  if (!stream?.bufferedText) return;
  stream.emitText(stream.bufferedText);
  stream.bufferedText = "";
}
