/** The flag for each library option that an error message can name. */
const FLAGS_BY_OPTION: Readonly<Record<string, string>> = {
  "the authenticate option": "--jwks-url",
  "tls.cert": "--tls-cert",
  "tls.key": "--tls-key",
  allowAnonymous: "--allow-anonymous",
  allowHosts: "--allow-host",
  allowOrigins: "--allow-origin",
  allowPushHosts: "--allow-push-host",
  baseUrl: "--base-url",
  cardKey: "--card-key",
  eofGraceMs: "--eof-grace",
  jwksUrl: "--jwks-url",
  maxConnections: "--max-connections",
  maxCrashes: "--max-crashes",
  maxOutputBytes: "--max-output-bytes",
  maxPayloadBytes: "--max-payload-bytes",
  maxPrompts: "--max-prompts",
  maxRunBytes: "--max-run-bytes",
  maxRuns: "--max-runs",
  maxStateBytes: "--max-state-bytes",
  maxSteps: "--max-steps",
  publicUrl: "--public-url",
  rolesClaim: "--jwt-roles-claim",
};

/** Replaces the option names in a library's `message` with their flags. Quoted values and paths are unchanged. */
export function replaceOptionNames(message: string): string {
  const names = Object.keys(FLAGS_BY_OPTION).map(RegExp.escape).join("|");
  const pattern = new RegExp(`"[^"]*"|(?<![\\w/\\\\.-])(?:${names})(?![\\w/\\\\-]|\\.\\w)`, "g");
  // "host" and "port" are also ordinary words, so they count only as the subject of a message.
  return message.replace(pattern, (text) => FLAGS_BY_OPTION[text] ?? text).replace(/^(host|port) must/, "--$&");
}
