import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { extname, join } from "node:path";
import { GraphportError } from "../core/errors.ts";
import { acceptsMediaType, type RequestContext } from "../transport/http/index.ts";

/** Blocks inline scripts and styles, HTML from strings, other origins, and framing (clickjacking of approvals). */
const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self' data:",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

const CONTENT_TYPES: Readonly<Record<string, string>> = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};

/** Matches the asset paths that Vite emits. Rejecting every other path prevents directory traversal. */
const ASSET_PATH_PATTERN = /^assets\/[\w-]+\.(js|css|svg)$/;

/** Serves a file of the built page. `path` is relative to `/ui/`, and is empty for index.html. */
export async function serveStaticFile(context: RequestContext, path: string): Promise<void> {
  const { method } = context;
  if (method !== "GET" && method !== "HEAD") {
    return context.sendError(405, `Method ${method} is not allowed: use GET or HEAD.`, { allow: "GET, HEAD" });
  }
  const isIndex = path === "";
  const hasTrailingSlash = context.request.url?.split("?")[0]?.endsWith("/");
  // The page's URLs are relative so that they work under a proxy's path prefix. They need the trailing slash.
  if (isIndex && !hasTrailingSlash) return context.sendResponse(302, "", { location: "ui/" });
  if (!isIndex && !ASSET_PATH_PATTERN.test(path)) {
    throw new GraphportError("not_found", `Path "${context.path}" was not found.`);
  }
  const filePath = isIndex ? "index.html" : path;
  const isGzipped = !isIndex && acceptsMediaType(context.getHeader("accept-encoding"), "gzip");
  context.sendResponse(200, await readBuiltFile(isGzipped ? `${filePath}.gz` : filePath), {
    ...(isGzipped && { "content-encoding": "gzip" }),
    vary: "accept-encoding",
    "content-type": CONTENT_TYPES[extname(filePath)] as string,
    // An asset's file name contains a hash of its content.
    "cache-control": isIndex ? "no-cache" : "max-age=31536000, immutable",
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
  });
}

async function readBuiltFile(filePath: string): Promise<Buffer> {
  const packageJsonPath = createRequire(import.meta.url).resolve("graphport/package.json");
  try {
    return await readFile(join(packageJsonPath, "../dist/ui", filePath));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
    throw new GraphportError(
      "not_found",
      `Inspector file "${filePath}" was not found. In a source checkout, run "npm run build".`,
    );
  }
}
