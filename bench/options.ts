import { parseArgs } from "node:util";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { profile: { type: "boolean" }, chart: { type: "string" } },
});

/** The arguments of `npm run bench`. Each of `filters` is the name of a group or of a workload. */
export const options = { ...values, filters: positionals };
