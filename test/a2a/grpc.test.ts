import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { deflateSync, gzipSync } from "node:zlib";
import { ListTasksRequest, Part, StreamResponse } from "@a2a-js/sdk";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { compressionAlgorithms, credentials, makeGenericClientConstructor, status } from "@grpc/grpc-js";
import * as fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { a2aHandler } from "../../src/protocols/a2a/index.ts";
import { tokens } from "../../src/transport/http/index.ts";
import { getTaskText, reduceToTask } from "../support/a2a-wire.ts";
import { createGate, openRuntime } from "../support/runtime.ts";
import commandAgent from "./command-agent.ts";
import { startA2AServer } from "./fixture.ts";
import {
  buildSendRequest,
  connectOfficialClient,
  encodeFrame,
  openRawCall,
  readRawResponse,
  serializeSendRequest,
} from "./grpc-clients.ts";

const VALID_MESSAGE = serializeSendRequest("hello");
const VALID_FRAME = encodeFrame(VALID_MESSAGE);

async function startGrpcServer(agent = commandAgent, options = {}) {
  const fixture = await startA2AServer(agent, { grpc: true, ...options });
  return {
    ...fixture,
    callRaw: (body, headers?, methodName = "SendMessage") =>
      readRawResponse(openRawCall(fixture.url, methodName, headers).end(body)),
    countRuns: async () => (await fixture.runtime.runs({ principal: "local" })).total,
  };
}

async function getGrpcInterfaces(cardBaseUrl, headers = {}) {
  const card = await (await fetch(`${cardBaseUrl}/.well-known/agent-card.json`, { headers })).json();
  return card.supportedInterfaces.filter(({ protocolBinding }) => protocolBinding === "GRPC");
}

const getReplyText = (task) => task.artifacts[0].parts[0].content.value;
const nestValue = (depth) => (depth === 0 ? 1 : [nestValue(depth - 1)]);

describe("the card", () => {
  test("gRPC is neither served nor advertised by default", async () => {
    const { url, callRaw } = await startGrpcServer(commandAgent, { grpc: undefined });
    expect(await getGrpcInterfaces(url)).toEqual([]);
    expect((await callRaw(VALID_FRAME)).code).toBe(status.UNIMPLEMENTED);
  });

  test.each(["1.0", "0.3"])("the %s card lists the server's host and port", async (version) => {
    const { url, server } = await startGrpcServer();
    expect(await getGrpcInterfaces(url, { "a2a-version": version })).toEqual([
      { url: `127.0.0.1:${server.port}`, protocolBinding: "GRPC", protocolVersion: "1.0" },
    ]);
  });

  test.each([
    ["https://agent.example", ["agent.example:443"]],
    ["http://[::1]", ["[::1]:80"]],
    ["https://agent.example/deployer", []],
  ])("with the publicUrl %s, it lists %j", async (publicUrl, expectedAddresses) => {
    const { url } = await startGrpcServer(commandAgent, { publicUrl, allowAnonymous: true });
    expect((await getGrpcInterfaces(url)).map((entry) => entry.url)).toEqual(expectedAddresses);
  });
});

describe("the official client", () => {
  test("every kind of part and the metadata reach the agent, and return unchanged", async () => {
    const { url } = await startGrpcServer(({ parts, metadata }, ctx) => ctx.artifact({ parts, metadata }));
    const parts = [
      { text: "\ufeffé 😀" },
      { text: "" },
      { raw: "AP+A", filename: "a.bin", mediaType: "application/octet-stream" },
      { url: "https://files.example/a.png", metadata: { size: 0 } },
      { data: { list: [1.5, null, false, "", {}], snake_case: [] } },
      { data: 0 },
    ];
    const client = await connectOfficialClient(url);
    const task = await client.sendMessage(buildSendRequest(parts, { metadata: { origin: null } }));
    expect(task.artifacts[0].parts.map(Part.toJSON)).toEqual(parts);
    expect(task.artifacts[0].metadata).toEqual({ origin: null });
    expect(task.history[0].parts.map(Part.toJSON)).toEqual(parts);
  });

  test("listTasks filters and pages, and keeps a page within the client's limit of 4 MiB", async () => {
    const { url } = await startGrpcServer(({ text }) => text.repeat(1_000_000));
    const client = await connectOfficialClient(url);
    for (const text of "abcde") await client.sendMessage(buildSendRequest(text));
    const listTasks = (fields) => client.listTasks(ListTasksRequest.fromJSON(fields));
    expect(await listTasks({ status: "TASK_STATE_FAILED" })).toMatchObject({ tasks: [], totalSize: 0, pageSize: 50 });
    expect((await listTasks({ statusTimestampAfter: "2999-01-01T00:00:00Z" })).totalSize).toBe(0);
    await expect(listTasks({ pageSize: 0 })).rejects.toMatchObject({ status: status.INVALID_ARGUMENT });
    const letters = [];
    let pageToken = "";
    do {
      const page = await listTasks({ includeArtifacts: true, pageToken });
      letters.push(...page.tasks.map((task) => getReplyText(task)[0]));
      pageToken = page.nextPageToken;
    } while (pageToken !== "");
    expect(letters.join("")).toBe("edcba");
  });

  test("an agent without push notifications or an extended card rejects their methods", async () => {
    const { server } = await startGrpcServer();
    const transport = await new GrpcTransportFactory().create(`127.0.0.1:${server.port}`, {});
    await expect(transport.getExtendedAgentCard({ tenant: "" })).rejects.toMatchObject({
      name: "UnsupportedOperationError",
      status: status.FAILED_PRECONDITION,
    });
    await expect(transport.getTaskPushNotificationConfig({ tenant: "", taskId: "t", id: "c" })).rejects.toMatchObject({
      name: "PushNotificationNotSupportedError",
    });
  });

  test("a call over TLS succeeds", async () => {
    const args = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=DNS:localhost -keyout -";
    const pem = execFileSync("openssl", args.split(" "), { stdio: "pipe" });
    const { server } = await startGrpcServer(commandAgent, { tls: { cert: pem, key: pem } });
    const factory = new GrpcTransportFactory({ grpcChannelCredentials: credentials.createSsl(pem) });
    const transport = await factory.create(`localhost:${server.port}`, {});
    expect(getReplyText(await transport.sendMessage(buildSendRequest("hello")))).toBe("hello");
    const events = await Array.fromAsync(transport.sendMessageStream(buildSendRequest("stream 3")));
    expect(getTaskText(reduceToTask(events.map(StreamResponse.toJSON)))).toBe("0 1 2 ");
  });

  test("a handler that is mounted in an HTTP/2 server serves gRPC", async () => {
    const site = createServer(a2aHandler(await openRuntime(commandAgent), { grpc: true }).request);
    site.on("session", (session) => onTestFinished(() => session.destroy()));
    onTestFinished(() => void site.close());
    await once(site.listen(0, "127.0.0.1"), "listening");
    const transport = await new GrpcTransportFactory().create(`127.0.0.1:${site.address().port}`, {});
    expect(getReplyText(await transport.sendMessage(buildSendRequest("hello")))).toBe("hello");
  });
});

describe("the guard", () => {
  test("a call needs a valid token, and sees only its principal's tasks", async () => {
    const { url } = await startGrpcServer(commandAgent, {
      authenticate: tokens("ann:the-long-secret-of-ann,bob:the-long-secret-of-bob"),
    });
    const client = await connectOfficialClient(url);
    const withToken = (token) => ({ serviceParameters: { Authorization: `Bearer ${token}` } });
    await expect(client.sendMessage(buildSendRequest("hi"))).rejects.toMatchObject({
      status: status.UNAUTHENTICATED,
      message: expect.stringContaining("Valid credentials are required."),
    });
    const stream = client.sendMessageStream(buildSendRequest("hi"), withToken("wrong"));
    await expect(stream.next()).rejects.toMatchObject({ status: status.UNAUTHENTICATED });
    const { id } = await client.sendMessage(buildSendRequest("hi"), withToken("the-long-secret-of-ann"));
    expect((await client.getTask({ tenant: "", id }, withToken("the-long-secret-of-ann"))).id).toBe(id);
    await expect(client.getTask({ tenant: "", id }, withToken("the-long-secret-of-bob"))).rejects.toMatchObject({
      name: "TaskNotFoundError",
    });
  });

  test.each([{ ":authority": "other.example" }, { origin: "https://other.example" }])(
    "a call with %j is denied",
    async (headers) => {
      const { callRaw, countRuns } = await startGrpcServer();
      expect((await callRaw(VALID_FRAME, headers)).code).toBe(status.PERMISSION_DENIED);
      expect(await countRuns()).toBe(0);
    },
  );
});

describe("invalid requests", () => {
  const sendParts = (parts) => encodeFrame(serializeSendRequest(parts));
  const invalidUtf8 = Buffer.from(VALID_MESSAGE.toString("latin1").replace("hello", "hel\xff\xfe"), "latin1");
  const gzipHeaders = { "grpc-encoding": "gzip" };

  test.each([
    ["an empty message", "INVALID_PARAMS", /message: required/, encodeFrame(Buffer.alloc(0))],
    ["a message without parts", "INVALID_PARAMS", /message\.parts/, sendParts([])],
    ["a part without content", "INVALID_PARAMS", /exactly one/, sendParts([{}])],
    ["NaN in a data part", "INVALID_PARAMS", /data\.x is NaN/, sendParts([{ data: { x: Number.NaN } }])],
    ["300 levels of nesting", "INVALID_PARAMS", /levels of nesting/, sendParts([{ data: nestValue(300) }])],
    ["a truncated message", "PARSE_ERROR", /not a valid/, encodeFrame(VALID_MESSAGE.subarray(0, -2))],
    ["JSON", "PARSE_ERROR", /not a valid/, encodeFrame(Buffer.from('{"message":{}}'))],
    ["invalid UTF-8", "PARSE_ERROR", /utf-8/, encodeFrame(invalidUtf8)],
  ])("%s gets INVALID_ARGUMENT with the reason %s", async (_name, reason, messagePattern, body) => {
    const { callRaw, countRuns } = await startGrpcServer();
    for (const methodName of ["SendMessage", "SendStreamingMessage"]) {
      expect(await callRaw(body, {}, methodName)).toMatchObject({
        code: status.INVALID_ARGUMENT,
        message: expect.stringMatching(messagePattern),
        errorInfo: { reason, domain: "a2a-protocol.org" },
        messages: [],
      });
    }
    expect(await countRuns()).toBe(0);
  });

  test.each([
    ["no message", "INTERNAL", Buffer.alloc(0), {}],
    ["an incomplete message", "INTERNAL", VALID_FRAME.subarray(0, -1), {}],
    ["two messages", "INTERNAL", Buffer.concat([VALID_FRAME, VALID_FRAME]), {}],
    ["an unknown compressed flag", "INTERNAL", encodeFrame(VALID_MESSAGE, 2), gzipHeaders],
    ["compression without grpc-encoding", "INTERNAL", encodeFrame(gzipSync(VALID_MESSAGE), 1), {}],
    ["invalid gzip data", "INTERNAL", encodeFrame(VALID_MESSAGE, 1), gzipHeaders],
    ["a malformed grpc-timeout", "INTERNAL", VALID_FRAME, { "grpc-timeout": "1 second" }],
    ["a deadline that has passed", "DEADLINE_EXCEEDED", VALID_FRAME, { "grpc-timeout": "0m" }],
    ["version 0.3", "FAILED_PRECONDITION", VALID_FRAME, { "a2a-version": "0.3" }],
    ["a message over the limit", "RESOURCE_EXHAUSTED", encodeFrame(Buffer.alloc(1001)), {}],
    ["gzip data over the limit", "RESOURCE_EXHAUSTED", encodeFrame(gzipSync(Buffer.alloc(1001)), 1), gzipHeaders],
  ])("%s gets %s", async (_name, codeName, body, headers) => {
    const { callRaw, countRuns } = await startGrpcServer(commandAgent, { maxPayloadBytes: 1000 });
    expect((await callRaw(body, headers)).code).toBe(status[codeName]);
    expect(await countRuns()).toBe(0);
  });

  test("the official client gets RESOURCE_EXHAUSTED while it is still sending, and its next call succeeds", async () => {
    const { url } = await startGrpcServer(commandAgent, { maxPayloadBytes: 1000 });
    const client = await connectOfficialClient(url);
    await expect(client.sendMessage(buildSendRequest("x".repeat(8e6)))).rejects.toMatchObject({
      status: status.RESOURCE_EXHAUSTED,
      message: expect.stringContaining("1000 bytes (maxPayloadBytes)"),
    });
    expect(getReplyText(await client.sendMessage(buildSendRequest("hello")))).toBe("hello");
  });

  test("a message with corrupted bytes is either valid or rejected as the caller's error", async () => {
    const { url, runtime, countRuns } = await startGrpcServer(() => "done");
    const message = serializeSendRequest([{ text: "é" }, { raw: "AP+A" }, { data: { list: [1, null, { a: "b" }] } }]);
    const editsArbitrary = fc.array(fc.tuple(fc.nat(message.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
    const codes = [];
    for (const edits of await fc.sample(editsArbitrary, { seed: 1, numRuns: 150 })) {
      const corrupted = Buffer.from(message);
      for (const [index, byte] of edits) corrupted[index] = byte;
      codes.push((await readRawResponse(openRawCall(url, "SendMessage").end(encodeFrame(corrupted)))).code);
    }
    expect(new Set(codes)).toEqual(new Set([status.OK, status.INVALID_ARGUMENT]));
    expect(await countRuns()).toBe(codes.filter((code) => code === status.OK).length);
    expect(runtime.logger.lines).toEqual([]);
  });

  test("an unknown method gets UNIMPLEMENTED, and a request that is not gRPC gets HTTP 415", async () => {
    const { url, callRaw } = await startGrpcServer();
    expect(await callRaw(VALID_FRAME, {}, "Unknown")).toMatchObject({
      code: status.UNIMPLEMENTED,
      errorInfo: { reason: "METHOD_NOT_FOUND" },
    });
    expect((await callRaw(VALID_FRAME, { "content-type": "text/plain" })).headers[":status"]).toBe(415);
    const http1Request = { method: "POST", headers: { "content-type": "application/grpc" }, body: VALID_FRAME };
    expect((await fetch(`${url}${A2AService.sendMessage.path}`, http1Request)).status).toBe(415);
  });

  test("an error message keeps its non-ASCII characters", async () => {
    const client = await connectOfficialClient((await startGrpcServer()).url);
    await expect(client.getTask({ tenant: "", id: "é 100% #1 😀" })).rejects.toThrow('Task not found: "é 100% #1 😀".');
  });
});

describe("metadata and compression", () => {
  test("a required extension must be listed, and is echoed", async () => {
    const uri = "urn:example:extension";
    const { callRaw } = await startGrpcServer(commandAgent, { extensions: [{ uri, required: true }] });
    expect((await callRaw(VALID_FRAME)).errorInfo.reason).toBe("EXTENSION_SUPPORT_REQUIRED");
    expect(await callRaw(VALID_FRAME, { "a2a-extensions": uri })).toMatchObject({
      code: status.OK,
      headers: { "a2a-extensions": uri },
    });
  });

  test.each(["gzip", "deflate"])("a request that grpc-js compresses with %s is accepted", async (algorithm) => {
    const { server } = await startGrpcServer();
    const Client = makeGenericClientConstructor(A2AService, "A2AService");
    const channelOptions = { "grpc.default_compression_algorithm": compressionAlgorithms[algorithm] };
    const client = new Client(`127.0.0.1:${server.port}`, credentials.createInsecure(), channelOptions);
    onTestFinished(() => client.close());
    const [firstEvent] = await Array.fromAsync(client.sendStreamingMessage(buildSendRequest("hello")));
    expect(firstEvent.payload.value.history[0].parts[0].content.value).toBe("hello");
  });

  test("an unknown compression algorithm gets UNIMPLEMENTED and the list of known ones", async () => {
    const { callRaw } = await startGrpcServer();
    expect(await callRaw(encodeFrame(deflateSync(VALID_MESSAGE), 1), { "grpc-encoding": "snappy" })).toMatchObject({
      code: status.UNIMPLEMENTED,
      headers: { "grpc-accept-encoding": "identity,gzip,deflate" },
    });
  });
});

describe("the end of a call", () => {
  async function startGatedServer() {
    const gate = createGate();
    const fixture = await startGrpcServer(() => gate.then(() => "done"));
    const getStates = async () => (await fixture.rpc.call("ListTasks")).result.tasks.map((task) => task.status.state);
    return { ...fixture, gate, getStates };
  }

  test.each(["SendMessage", "SendStreamingMessage"])(
    "the server enforces the deadline of %s, and the task continues",
    async (methodName) => {
      const { callRaw, gate, getStates } = await startGatedServer();
      expect((await callRaw(VALID_FRAME, { "grpc-timeout": "300m" }, methodName)).code).toBe(status.DEADLINE_EXCEEDED);
      gate.release();
      await expect.poll(getStates).toEqual(["TASK_STATE_COMPLETED"]);
    },
  );

  test("a message that is completed after its deadline starts no task", async () => {
    const { url, callRaw, countRuns } = await startGrpcServer();
    const call = openRawCall(url, "SendMessage", { "grpc-timeout": "20m" });
    call.write(VALID_FRAME.subarray(0, -1));
    expect((await readRawResponse(call)).code).toBe(status.DEADLINE_EXCEEDED);
    call.end(VALID_FRAME.subarray(-1));
    await callRaw(VALID_FRAME);
    expect(await countRuns()).toBe(1);
  });

  test("a deadline beyond the range of a timer does not expire", async () => {
    const { callRaw } = await startGrpcServer(() => sleep(20, "done"));
    expect((await callRaw(VALID_FRAME, { "grpc-timeout": "99999999H" })).code).toBe(status.OK);
  });

  test("a task continues after the client cancels its blocking send", async () => {
    const { url, gate, getStates, runtime } = await startGatedServer();
    const controller = new AbortController();
    const client = await connectOfficialClient(url);
    const response = client.sendMessage(buildSendRequest("go"), { signal: controller.signal });
    await expect.poll(getStates).toEqual(["TASK_STATE_WORKING"]);
    controller.abort();
    await expect(response).rejects.toMatchObject({ status: status.CANCELLED });
    gate.release();
    await expect.poll(getStates).toEqual(["TASK_STATE_COMPLETED"]);
    expect(runtime.logger.lines).toEqual([]);
  });

  test("a shutdown ends a stream with UNAVAILABLE, and a blocking send with its task's id too", async () => {
    const { url, callRaw, runtime, server, getStates } = await startGatedServer();
    const blockingSend = callRaw(VALID_FRAME);
    await expect.poll(getStates).toEqual(["TASK_STATE_WORKING"]);
    const stream = (await connectOfficialClient(url)).sendMessageStream(buildSendRequest("go"));
    await stream.next();
    const closed = server.close();
    await expect(Array.fromAsync(stream)).rejects.toMatchObject({ status: status.UNAVAILABLE });
    await runtime.close({ graceMs: 0 });
    expect(await blockingSend).toMatchObject({
      code: status.UNAVAILABLE,
      errorInfo: { reason: "UNAVAILABLE", metadata: { taskId: expect.any(String) } },
    });
    await closed;
  });
});

test("a client that stops reading delays no task, keeps the server's buffer bounded, and loses no text", async () => {
  const chunk = "x".repeat(100_000);
  const runtime = await openRuntime((_input, ctx) => {
    for (let index = 0; index < 100; index++) ctx.say(chunk);
  });
  const site = createServer(a2aHandler(runtime, { grpc: true }).request);
  onTestFinished(() => void site.close());
  await once(site.listen(0, "127.0.0.1"), "listening");
  const call = openRawCall(`http://127.0.0.1:${site.address().port}`, "SendStreamingMessage").end(VALID_FRAME);
  const [, response] = await once(site, "request");
  await expect.poll(async () => (await runtime.runs({ principal: "local" })).items[0]?.status).toBe("completed");
  expect(response.writableLength).toBeGreaterThan(0);
  expect(response.writableLength).toBeLessThan(2_000_000);
  const { code, messages } = await readRawResponse(call);
  const events = messages.map(A2AService.sendStreamingMessage.responseDeserialize).map(StreamResponse.toJSON);
  expect(code).toBe(status.OK);
  expect(getTaskText(reduceToTask(events)) === chunk.repeat(100)).toBe(true);
});
