import { bridge } from "../../protocols/acp/remote/index.ts";

export async function runConnect(
  url: string,
  { maxPayloadBytes }: { readonly maxPayloadBytes?: number },
): Promise<void> {
  const token = process.env.GRAPHPORT_TOKEN?.trim() || undefined;
  await bridge(url, { token, maxPayloadBytes, input: process.stdin, output: process.stdout });
}
