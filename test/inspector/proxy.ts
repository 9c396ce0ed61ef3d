import { once } from "node:events";
import { createServer, request } from "node:http";
import { type AddressInfo, connect, type Socket } from "node:net";
import { onTestFinished } from "vitest";

const PATH_PREFIX = "/team/agent";

function stripPrefix(url = "") {
  return url.startsWith(`${PATH_PREFIX}/`) ? url.slice(PATH_PREFIX.length) : "/outside-the-prefix";
}

/** Starts a reverse proxy that strips `PATH_PREFIX`, forwards to a local port, and records each request's URL. */
export async function startReverseProxy(getTargetPort: () => number) {
  const requestUrls: string[] = [];
  const sockets: Socket[] = [];
  const server = createServer((incoming, response) => {
    const { method, headers, url } = incoming;
    requestUrls.push(url);
    const options = { host: "127.0.0.1", port: getTargetPort(), method, headers, path: stripPrefix(url) };
    const outgoing = request(options, (upstreamResponse) => {
      upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode ?? 502, upstreamResponse.headers));
    });
    incoming.pipe(outgoing.on("error", () => response.destroy()));
  });
  server.on("connection", (socket) => sockets.push(socket));
  server.on("upgrade", ({ url, headers }, socket) => {
    requestUrls.push(url);
    const upstream = connect(getTargetPort(), "127.0.0.1");
    const headerLines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    upstream.write(`GET ${stripPrefix(url)} HTTP/1.1\r\n${headerLines.join("")}\r\n`);
    socket.pipe(upstream).pipe(socket);
    for (const stream of [socket, upstream]) stream.on("error", () => socket.destroy());
    sockets.push(upstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${PATH_PREFIX}`, requestUrls };
}
