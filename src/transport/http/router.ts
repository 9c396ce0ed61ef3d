import { trimTrailingSlashes } from "./address.ts";
import type { AccessLevel } from "./guard.ts";
import type { HttpRequest } from "./message.ts";
import type { RequestContext, RequestTarget, UpgradeContext } from "./request-context.ts";

/** Serves a set of paths behind the guard. An exception from a handler is logged and becomes HTTP 500 or 503. */
export interface Route {
  /** The percent-encoded path under which this route is served, with no trailing slash. `matchPath` gets the rest. */
  readonly basePath?: string;
  /** A caller without this role gets HTTP 403. For a role that only some requests need, see `context.requireRole`. */
  readonly requiredRole?: string;
  /** Returns the access level of `path`, or `undefined` if this route does not serve it. The first match wins. */
  matchPath(path: string, request: HttpRequest): AccessLevel | undefined;
  handleRequest(context: RequestContext): void | Promise<void>;
  handleUpgrade?(context: UpgradeContext): void | Promise<void>;
  /** Ends the route's streams and sockets. The grace period for requests in flight starts afterwards. */
  close?(): void | Promise<void>;
}

export interface RouteMatch extends RequestTarget {
  readonly route: Route;
  readonly access: AccessLevel;
}

/** Matches a request to a route, under `prefix`, Express's mount path or the path of `publicUrl`. */
export class Router {
  readonly #routes: readonly Route[];
  readonly #prefix: string;
  readonly #publicPath: string;

  constructor(routes: readonly Route[], prefix: string, publicPath: string) {
    this.#routes = routes;
    this.#prefix = trimTrailingSlashes(prefix.startsWith("/") ? prefix : `/${prefix}`);
    this.#publicPath = publicPath;
  }

  findRoute(request: HttpRequest): RouteMatch | undefined {
    // Express strips its mount path from `url` and stores it in `baseUrl`.
    const { url = "/", baseUrl = "" } = request as { url?: string; baseUrl?: string };
    const queryIndex = url.indexOf("?");
    const fullPath = baseUrl + (queryIndex === -1 ? url : url.slice(0, queryIndex));
    const search = queryIndex === -1 ? "" : url.slice(queryIndex);
    const match = this.#findUnderMountPath(this.#prefix || baseUrl, request, { fullPath, search });
    if (match !== undefined || this.#publicPath === "") return match;
    // Some proxies strip the path of `publicUrl`, and others forward it.
    return this.#findUnderMountPath(this.#publicPath, request, { fullPath, search });
  }

  #findUnderMountPath(
    mountPath: string,
    request: HttpRequest,
    { fullPath, search }: { fullPath: string; search: string },
  ): RouteMatch | undefined {
    const mountedPath = toRelativePath(fullPath, mountPath);
    if (mountedPath === undefined) return undefined;
    for (const route of this.#routes) {
      const { basePath = "" } = route;
      const path = basePath === "" ? mountedPath : toRelativePath(mountedPath, basePath);
      if (path === undefined) continue;
      const access = route.matchPath(path, request);
      if (access !== undefined) return { route, access, mountPath, basePath, path, search };
    }
    return undefined;
  }
}

/** Returns the part of `path` after the segments of `parentPath`, or `undefined` if it does not start with them. */
function toRelativePath(path: string, parentPath: string): string | undefined {
  if (!path.startsWith(parentPath)) return undefined;
  const relativePath = trimTrailingSlashes(path.slice(parentPath.length)) || "/";
  return relativePath[0] === "/" ? relativePath : undefined;
}
