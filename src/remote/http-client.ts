import { GraphportError } from "../core/errors.ts";
import { exceedsDepth } from "../transport/jsonrpc/nesting.ts";
import { describeType, isPlainObject, MAX_JSON_DEPTH, tryParseJson } from "../util/json.ts";
import { MIN_SECRET_LENGTH } from "../util/secrets.ts";

const MAX_REDIRECTS = 5;

/** The values of these headers are redacted from a whole response, and those of any other only from its errors. */
const CREDENTIAL_HEADER_PATTERN = /auth|cookie|credential|key|password|secret|session|signature|token/i;

type HeaderValues = Readonly<Record<string, string>>;

export type HeaderSource = HeaderValues | (() => HeaderValues | Promise<HeaderValues>);

export interface HttpClientOptions {
  /** `headers` are sent only to the origin of this URL. */
  readonly url: URL;
  readonly headers: HeaderSource | undefined;
  readonly timeoutMs: number;
  readonly maxResponseBytes: number;
}

export interface JsonRequest {
  readonly url: URL;
  readonly headers: HeaderValues;
  /** With a body, the method is POST. */
  readonly body?: object;
}

export interface JsonResponse {
  readonly status: number;
  /** The URL after redirects. */
  readonly url: URL;
  /** `undefined` if the body is not JSON. */
  readonly body: unknown;
  /** Whether `options.headers` were not sent, because the request left their origin. */
  readonly wereHeadersWithheld: boolean;
}

/** Exchanges JSON with a server that is not trusted. No error or response that it returns contains a credential. */
export class HttpClient {
  readonly #options: HttpClientOptions;

  constructor(options: HttpClientOptions) {
    this.#options = options;
  }

  async sendRequest(request: JsonRequest): Promise<JsonResponse> {
    const response = await this.#sendWithTimeout(request);
    // A token may expire between the call of the function and the request's arrival.
    const canRefreshToken = response.status === 401 && typeof this.#options.headers === "function";
    return canRefreshToken ? this.#sendWithTimeout(request) : response;
  }

  async #sendWithTimeout(request: JsonRequest): Promise<JsonResponse> {
    const { timeoutMs } = this.#options;
    const { origin } = request.url;
    const abortController = new AbortController();
    const timeout = Promise.withResolvers<never>();
    const timer = setTimeout(() => {
      timeout.reject(new GraphportError("timeout", `${origin} did not respond within ${timeoutMs} ms (timeout).`));
    }, timeoutMs);
    try {
      return await Promise.race([this.#followRedirects(request, abortController.signal), timeout.promise]);
    } catch (error) {
      if (error instanceof GraphportError) throw error;
      // The error's message and cause may quote the URL's query.
      const code = (error as { cause?: { code?: string } }).cause?.code ?? "network error";
      throw new GraphportError("unavailable", `Could not reach ${origin} (${code}).`);
    } finally {
      clearTimeout(timer);
      abortController.abort();
    }
  }

  /** `fetch` would follow a redirect to another origin with every header but Authorization and Cookie. */
  async #followRedirects(request: JsonRequest, signal: AbortSignal): Promise<JsonResponse> {
    const userHeaders = await resolveHeaders(this.#options.headers);
    const body = request.body && JSON.stringify(request.body);
    const method = body ? "POST" : "GET";
    const requestHeaders = { accept: "application/json", ...(body && { "content-type": "application/json" }) };
    let { url } = request;
    let hasLeftOrigin = false;
    for (let redirectCount = 0; redirectCount <= MAX_REDIRECTS; redirectCount++) {
      this.#assertAllowedUrl(url);
      hasLeftOrigin ||= url.origin !== this.#options.url.origin;
      const headers = { ...(hasLeftOrigin ? {} : userHeaders), ...requestHeaders, ...request.headers };
      const response = await fetch(url, { method, headers, body, signal, redirect: "manual" });
      const redirectUrl = getRedirectUrl(response, method);
      if (!redirectUrl) {
        const wereHeadersWithheld = hasLeftOrigin && this.#options.headers !== undefined;
        const responseBody = parseBody(await this.#readText(response), userHeaders);
        return { status: response.status, url, body: responseBody, wereHeadersWithheld };
      }
      await response.body?.cancel();
      url = redirectUrl;
    }
    throw new GraphportError("failed", `${request.url.origin} redirected more than ${MAX_REDIRECTS} times.`);
  }

  #assertAllowedUrl({ protocol, username, password }: URL): void {
    const isProtocolAllowed = protocol === "https:" || protocol === this.#options.url.protocol;
    if (isProtocolAllowed && username === "" && password === "") return;
    const problem = isProtocolAllowed ? "has a user name or password" : "is not https";
    throw new GraphportError("not_allowed", `The agent's card or a redirect names a URL that ${problem}.`);
  }

  /** Counts decompressed bytes. */
  async #readText(response: Response): Promise<string> {
    const { maxResponseBytes } = this.#options;
    const chunks: Uint8Array[] = [];
    let byteCount = 0;
    for await (const chunk of response.body ?? []) {
      byteCount += chunk.length;
      if (byteCount > maxResponseBytes) {
        const message = `A response is past the limit of ${maxResponseBytes} bytes (maxResponseBytes).`;
        throw new GraphportError("limit_exceeded", message);
      }
      chunks.push(chunk);
    }
    return new TextDecoder().decode(Buffer.concat(chunks));
  }
}

/** Returns validated headers with lower-case names. A caught error is dropped, since it may quote a credential. */
async function resolveHeaders(source: HeaderSource = {}): Promise<HeaderValues> {
  const values = await Promise.try(() => (typeof source === "function" ? source() : source)).catch((error) => {
    throw new GraphportError("unavailable", `The \`headers\` function threw ${describeType(error)}.`);
  });
  if (!isPlainObject(values)) {
    throw new GraphportError("invalid_input", `\`headers\` must return a plain object, not ${describeType(values)}.`);
  }
  const headers = new Headers();
  for (const [index, [name, value]] of Object.entries(values).entries()) {
    if (typeof value === "string" && trySetHeader(headers, name, value)) continue;
    const label = /^[\w-]+$/.test(name) ? `"${name}"` : `at index ${index}`;
    throw new GraphportError("invalid_input", `The entry ${label} of \`headers\` is not a valid HTTP header.`);
  }
  return Object.fromEntries(headers);
}

function trySetHeader(headers: Headers, name: string, value: string): boolean {
  try {
    headers.set(name, value);
    return true;
  } catch {
    return false;
  }
}

/** Only 307 and 308 keep the method and body of a POST (RFC 9110, section 15.4). */
function getRedirectUrl({ status, headers, url }: Response, method: string): URL | null {
  const location = headers.get("location");
  const statuses = method === "GET" ? [301, 302, 303, 307, 308] : [307, 308];
  return location !== null && statuses.includes(status) ? URL.parse(location, url) : null;
}

/** Parses JSON, and redacts the request's credentials, which a server may echo. */
function parseBody(text: string, headers: HeaderValues): unknown {
  if (exceedsDepth(text, MAX_JSON_DEPTH)) {
    throw new GraphportError("limit_exceeded", `A response has more than ${MAX_JSON_DEPTH} levels of nesting.`);
  }
  const body = tryParseJson(text);
  const isError = isPlainObject(body) && body.error !== undefined;
  const secrets = Object.entries(headers)
    .filter(([name]) => isError || CREDENTIAL_HEADER_PATTERN.test(name))
    // The second value lacks the scheme, such as "Bearer".
    .flatMap(([, value]) => [value, value.replace(/^\S+ +/, "")])
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH);
  if (body === undefined || secrets.length === 0) return body;
  // Serializing again removes any escapes that the server chose.
  const pattern = new RegExp(
    secrets.map((secret) => RegExp.escape(JSON.stringify(secret).slice(1, -1))).join("|"),
    "g",
  );
  return tryParseJson(JSON.stringify(body).replace(pattern, "[secret]"));
}
