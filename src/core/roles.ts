/** The roles that a caller holds. `"all"` is every role, which the local user of a server with no authenticator has. */
export type Roles = readonly string[] | "all";

/** Grants access to the metrics, and in the inspector to the private data of every principal's runs. */
export const OPERATOR_ROLE = "operator";

export function hasRole(roles: Roles, role: string): boolean {
  return roles === "all" || roles.includes(role);
}
