export { type BridgeOptions, bridge } from "./bridge.ts";
export type { AcpRouteOptions } from "./options.ts";
export { acpHandler, serveAcp } from "./route.ts";
