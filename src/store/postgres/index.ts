import { GraphportError } from "../../core/errors.ts";
import { SharedResources } from "../shared-resources.ts";
import type { Store } from "../store.ts";
import { parseAddress } from "./address.ts";
import type { StatementPool } from "./database.ts";

/** Stores threads in PostgreSQL, in the schema that the URL's `schema` parameter names (default: `graphport`). */
export function postgresStore(url: string): Store {
  const address = parseAddress(url);
  const pools = new SharedResources<StatementPool>();
  return {
    async connect(options) {
      const { openConnection } = await import("./connection.ts").catch(throwImportError);
      return openConnection(address, options, pools);
    },
  };
}

/** Rethrows an import error, with the install command if an optional peer dependency is missing. */
export function throwImportError(error: NodeJS.ErrnoException): never {
  if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
  throw new GraphportError("unsupported", "A postgres:// store needs two more packages: npm install pg bullmq");
}
