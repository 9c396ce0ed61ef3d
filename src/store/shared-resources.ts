export interface Lease<T> {
  readonly resource: T;
  /** Returns `true` if this call ended the resource's last lease, so that the caller must close it. */
  release(): boolean;
}

/**
 * Shares a database handle among the connections of different agents. Two connections of one agent never share one,
 * because SQLite reports only the commits of other handles, and each of the two must see the other's.
 */
export class SharedResources<T> {
  readonly #agentsByResource = new Map<T, Set<string>>();

  acquire(agent: string, createResource: () => T): Lease<T> {
    const [resource, agents] = this.#agentsByResource.entries().find(([, users]) => !users.has(agent)) ?? [
      createResource(),
      new Set<string>(),
    ];
    this.#agentsByResource.set(resource, agents.add(agent));
    let isReleased = false;
    return {
      resource,
      release: () => {
        if (isReleased) return false;
        isReleased = true;
        agents.delete(agent);
        return agents.size === 0 && this.#agentsByResource.delete(resource);
      },
    };
  }
}
