const SECRET_NAME = /(KEY|KEY_ID|TOKEN|SECRET|PASSWORD|_PASS|CREDENTIAL)S?$|_HEADERS$|(API_KEY|_TOKEN|SECRET)_/i;

/** A PostgreSQL URL with a password, such as the value of `DATABASE_URL`. */
const DATABASE_URL_WITH_PASSWORD = /\bpostgres(ql)?:\/\/([^/:]*:[^/]+@|.*[?&]password=)/i;

/** Shorter values are not redacted: they are settings such as `1` or `debug`, which occur in ordinary text. */
export const MIN_SECRET_LENGTH = 8;

/** Returns the values in this process's environment that must be redacted from logs and from stored errors. */
export function getEnvironmentSecrets(): string[] {
  const tokens = (process.env.GRAPHPORT_TOKENS ?? "").split(/[,\n]/).map((entry) => entry.replace(/^[^:]*:/, ""));
  const values = Object.entries(process.env).flatMap(([name, value = ""]) => (isSecret(name, value) ? [value] : []));
  return [...values, ...tokens]
    .map((secret) => secret.trim())
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH && !/^\d+$/.test(secret));
}

/** Whether an environment variable is redacted from logs and withheld from the commands that an agent runs. */
export function isSecret(name: string, value: string): boolean {
  return SECRET_NAME.test(name) || DATABASE_URL_WITH_PASSWORD.test(value);
}
