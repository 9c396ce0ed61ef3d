import type { Server } from "node:http";
import type { AddressInfo } from "node:net";

export function listenAndPrintUrl(server: Server): void {
  // Longer than any idle period under the slowest peer, so that no keep-alive socket closes during a measurement.
  server.keepAliveTimeout = 75_000;
  server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
}
