// The echo request over each A2A version, binding and authentication method.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { A2AClient, assertTask, createUserMessage, type Task } from "../clients/a2a.ts";
import { createHttp1Client, createHttp2Client, type HttpClient, readBody } from "../clients/http.ts";
import { type Caller, createArray, measureCost } from "../harness/load.ts";
import { createEchoTurn } from "../script.ts";
import type { GrowthScenario } from "./growth.ts";
import { runConcurrently, startHttpServer } from "./servers.ts";

const ECHO_TURN = createEchoTurn();
const SIZE_IN_SENDS = { unit: "sends", baseSize: 1000 };

function createBindingScenario(name: string, createCaller: (url: string) => Caller): GrowthScenario {
  const setUp: GrowthScenario["setUp"] = async (sandbox) => {
    const { server, url } = await startHttpServer(sandbox);
    const caller = createCaller(url);
    return (size) => measureCost([server], () => runConcurrently(size, caller));
  };
  return { ...SIZE_IN_SENDS, name, setUp };
}

function createJsonRpcCaller(httpClient: HttpClient): Caller {
  const client = new A2AClient(httpClient);
  return () => client.sendTurn(ECHO_TURN);
}

function createV03Caller(url: string): Caller {
  const client = new A2AClient(createHttp1Client(url), { "a2a-version": "0.3" });
  const message = { kind: "message", role: "user", parts: [{ kind: "text", text: ECHO_TURN.prompt }] };
  return async () => {
    const task = await client.callMethod<Task>("message/send", { message: { ...message, messageId: randomUUID() } });
    assertTask(ECHO_TURN, task, "completed");
  };
}

function createRestCaller(url: string): Caller {
  const sendRequest = createHttp1Client(url);
  return async () => {
    const body = { message: createUserMessage(ECHO_TURN.prompt) };
    const response = await sendRequest({ path: "/message:send", headers: { "a2a-version": "1.0" }, body });
    assertTask(ECHO_TURN, JSON.parse(await readBody(response)).task);
  };
}

/** The server caches each verified token, so `sendsPerToken` determines how often it verifies a signature. */
function createJwtScenario(name: string, sendsPerToken: number): GrowthScenario {
  const setUp: GrowthScenario["setUp"] = async (sandbox) => {
    const { publicKey, privateKey } = await generateKeyPair("ES256");
    const jwks = JSON.stringify({ keys: [await exportJWK(publicKey)] });
    const jwksServer = createServer((_request, response) => response.end(jwks)).unref();
    await once(jwksServer.listen(0, "127.0.0.1"), "listening");
    const issuerUrl = `http://127.0.0.1:${(jwksServer.address() as AddressInfo).port}`;
    const flags = ["--jwks-url", issuerUrl, "--jwt-issuer", issuerUrl, "--jwt-audience", "bench"];
    const { server, url } = await startHttpServer(sandbox, { flags });
    const httpClient = createHttp1Client(url);
    const createAuthenticatedClient = async (): Promise<A2AClient> => {
      const token = await new SignJWT({ iss: issuerUrl, aud: "bench", sub: "caller", jti: randomUUID() })
        .setExpirationTime("1h")
        .setProtectedHeader({ alg: "ES256" })
        .sign(privateKey);
      return new A2AClient(httpClient, { authorization: `Bearer ${token}` });
    };
    return async (size) => {
      const clients = await Promise.all(createArray(size / sendsPerToken, createAuthenticatedClient));
      const clientQueue = clients.flatMap((client) => createArray(sendsPerToken, () => client));
      const caller: Caller = () => (clientQueue.pop() as A2AClient).sendTurn(ECHO_TURN);
      return measureCost([server], () => runConcurrently(size, caller));
    };
  };
  return { ...SIZE_IN_SENDS, name, setUp };
}

export const bindingScenarios: GrowthScenario[] = [
  createBindingScenario("a2a-1.0", (url) => createJsonRpcCaller(createHttp1Client(url))),
  createBindingScenario("a2a-0.3", createV03Caller),
  createBindingScenario("rest", createRestCaller),
  createBindingScenario("http2", (url) => createJsonRpcCaller(createHttp2Client(url))),
  createJwtScenario("jwt", 100),
  createJwtScenario("jwt-each-new", 1),
];
