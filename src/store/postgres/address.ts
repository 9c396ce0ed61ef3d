import type { ClientConfig } from "pg";
import { GraphportError } from "../../core/errors.ts";

/** Parsed by pattern, because a Unix socket URL has a user and no host, which `pg` accepts and `URL` rejects. */
const URL_PATTERN = /^(?<baseUrl>postgres(?:ql)?:\/\/(?:[^/?#]*@)?(?<location>[^?#@]*))(?:\?(?<query>[^#]*))?$/i;

/** The length limit leaves room for the queue schema's suffix within PostgreSQL's 63 bytes. */
const SCHEMA_PATTERN = /^[a-z_][a-z0-9_]{0,49}$/;

const DEFAULT_SETTINGS = {
  // Every query has an index. A plan that was cached while a table was small must not scan it once it is large.
  enable_seqscan: "off",
  jit: "off",
  // Under a stricter server default, a transaction that waits for a row lock would fail.
  default_transaction_isolation: "read\\ committed",
};

export interface Address {
  readonly schema: string;
  /** The URL without credentials or parameters, for messages. */
  readonly redactedUrl: string;
  /** Builds the options for `pg`. The server `settings` are added to those in the URL. */
  buildClientConfig(settings: Readonly<Record<string, string | number>>): ClientConfig;
}

export function parseAddress(url: string): Address {
  const { baseUrl, location, query } = URL_PATTERN.exec(url.trim())?.groups ?? {};
  // The messages omit the value, which may contain a password.
  if (location === undefined || !URL.canParse(`postgres://${location}`)) {
    const form = "postgres://user:password@host:5432/database, with special characters percent-encoded";
    throw new GraphportError("invalid_input", `The store's URL must have the form ${form}.`);
  }
  const parameters = new URLSearchParams(query);
  const schema = parameters.get("schema") ?? "graphport";
  if (!SCHEMA_PATTERN.test(schema)) {
    const rule = "1 to 50 lowercase letters, digits or underscores, and must not start with a digit";
    throw new GraphportError("invalid_input", `The "schema" parameter of the store's URL must be ${rule}.`);
  }
  // `pg` would let `options` in the URL replace the `options` of the config, so the two are merged below.
  const urlOptions = parameters.get("options") ?? "";
  parameters.delete("options");
  normalizeTlsParameters(parameters);
  return {
    schema,
    redactedUrl: `postgres://${location}`,
    buildClientConfig(settings) {
      const flags = Object.entries({ ...DEFAULT_SETTINGS, ...settings }).map(([name, value]) => `-c ${name}=${value}`);
      return {
        connectionString: `${baseUrl}?${parameters}`,
        options: [urlOptions, ...flags].join(" "),
        fallback_application_name: "graphport",
        connectionTimeoutMillis: 5000,
        query_timeout: 30_000,
        keepAlive: true,
        keepAliveInitialDelayMillis: 5000,
      };
    },
  };
}

function normalizeTlsParameters(parameters: URLSearchParams): void {
  // In libpq, `system` selects the system's certificate authorities and implies `verify-full`. `pg` would open a file.
  if (parameters.get("sslrootcert") === "system") {
    parameters.delete("sslrootcert");
    parameters.set("sslmode", "verify-full");
  }
  // `pg` treats `require` as `verify-full`, but warns that its next major version will not verify the certificate.
  if (parameters.get("sslmode") === "require" && !parameters.has("uselibpqcompat")) {
    parameters.set("sslmode", "verify-full");
  }
}
