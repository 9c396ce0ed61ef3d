import type { Dispatcher } from "../runtime/index.ts";
import { parseAddress } from "../store/postgres/address.ts";
import { postgresStore, throwImportError } from "../store/postgres/index.ts";
import type { Store } from "../store/store.ts";

export { postgresStore };

export interface ClusterOptions {
  /** How long a frozen or disconnected worker keeps its job locks before other workers take its runs. Default: 8 s. */
  readonly lockMs?: number;
}

/** Returns the runtime options that join a runtime to the cluster on the PostgreSQL database at `url`. */
export function cluster(
  url: string,
  { lockMs = 8000 }: ClusterOptions = {},
): { readonly store: Store; readonly dispatcher: Dispatcher } {
  const address = parseAddress(url);
  return {
    store: postgresStore(url),
    dispatcher: {
      async connect(options) {
        const { openJobQueue } = await import("./queue.ts").catch(throwImportError);
        return openJobQueue({ ...options, address, lockMs });
      },
    },
  };
}
