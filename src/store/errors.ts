import { GraphportError } from "../core/errors.ts";

/** `storeName` follows the words "The store" in the message. */
export function createNewerFormatError(storeName: string, format: number, supportedFormat: number): GraphportError {
  const reason = `has format ${format}, but this version of graphport supports formats up to ${supportedFormat}`;
  return new GraphportError("store_incompatible", `The store ${storeName} ${reason}. Upgrade graphport.`);
}

/** The message omits the text of `cause`, because remote callers receive it. */
export function createStoreFailedError(cause: unknown, { isDiskFull }: { isDiskFull: boolean }): GraphportError {
  const message = isDiskFull ? "The store's disk is full." : "The store could not be read or written.";
  return new GraphportError("store_failed", message, { cause });
}
