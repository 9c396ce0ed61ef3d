/** The first byte of a frame: the FIN bit and the text opcode. */
const FINAL_TEXT_FRAME = 0x81;
/** Values of the second byte which mean that the payload length follows it. */
const LENGTH_IN_16_BITS = 126;
const LENGTH_IN_64_BITS = 127;

/**
 * Encodes `messages` as unmasked WebSocket text frames (RFC 6455, section 5.2) in one buffer. `ws` makes two socket
 * writes per message, which cost more than all other processing of a streamed chunk.
 */
export function encodeTextFrames(messages: readonly string[]): Buffer {
  const byteLengths = messages.map((message) => Buffer.byteLength(message));
  const totalBytes = byteLengths.reduce((sum, byteLength) => sum + getHeaderSize(byteLength) + byteLength, 0);
  const frames = Buffer.allocUnsafe(totalBytes);
  let offset = 0;
  for (const [index, byteLength] of byteLengths.entries()) {
    const headerSize = getHeaderSize(byteLength);
    frames[offset] = FINAL_TEXT_FRAME;
    if (headerSize === 2) {
      frames[offset + 1] = byteLength;
    } else if (headerSize === 4) {
      frames[offset + 1] = LENGTH_IN_16_BITS;
      frames.writeUInt16BE(byteLength, offset + 2);
    } else {
      frames[offset + 1] = LENGTH_IN_64_BITS;
      frames.writeBigUInt64BE(BigInt(byteLength), offset + 2);
    }
    frames.write(messages[index] as string, offset + headerSize);
    offset += headerSize + byteLength;
  }
  return frames;
}

function getHeaderSize(payloadBytes: number): 2 | 4 | 10 {
  if (payloadBytes < LENGTH_IN_16_BITS) return 2;
  return payloadBytes < 2 ** 16 ? 4 : 10;
}
