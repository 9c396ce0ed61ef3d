import { Message } from "@a2a-js/sdk";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { buildUserMessage, createA2ARpcClient } from "../support/a2a-wire.ts";
import { startA2AServer } from "./fixture.ts";

const PROPERTY_OPTIONS = { seed: 20_260_131, numRuns: 100 };

/** Round-trips each value through JSON, so that it equals what the server parses. */
const normalizeAsJson = (arbitrary) => arbitrary.map((value) => JSON.parse(JSON.stringify(value)));
const createRecordArbitrary = (requiredFields, optionalFields) =>
  normalizeAsJson(fc.record({ ...requiredFields, ...optionalFields }, { requiredKeys: Object.keys(requiredFields) }));

const textArbitrary = fc.string({ unit: "binary" });
const nameArbitrary = fc.string({ unit: "grapheme", minLength: 1 });
const nameListArbitrary = fc.array(nameArbitrary, { minLength: 1, maxLength: 2 });
const jsonArbitrary = normalizeAsJson(fc.jsonValue({ maxDepth: 2 }));
const keyArbitrary = fc.oneof(textArbitrary, fc.constantFrom("snake_key", "__proto__"));
const objectArbitrary = normalizeAsJson(fc.dictionary(keyArbitrary, jsonArbitrary, { minKeys: 1, maxKeys: 3 }));
const base64Arbitrary = fc.uint8Array().map((bytes) => bytes.toBase64());

const fileFields = { filename: nameArbitrary, mediaType: nameArbitrary, metadata: objectArbitrary };
const partArbitrary = fc.oneof(
  createRecordArbitrary({ text: textArbitrary }, { metadata: objectArbitrary }),
  createRecordArbitrary({ data: jsonArbitrary.filter((value) => value !== null) }, { metadata: objectArbitrary }),
  createRecordArbitrary({ raw: base64Arbitrary }, fileFields),
  createRecordArbitrary({ url: textArbitrary }, fileFields),
);
const messageArbitrary = createRecordArbitrary(
  {
    messageId: nameArbitrary,
    role: fc.constantFrom("ROLE_USER", "ROLE_AGENT"),
    parts: fc.array(partArbitrary, { minLength: 1, maxLength: 4 }),
  },
  { metadata: objectArbitrary, extensions: nameListArbitrary, referenceTaskIds: nameListArbitrary },
);

const echoParts = ({ parts }) => parts;
const omitIds = ({ taskId: _taskId, contextId: _contextId, ...fields }) => fields;

test("a message round-trips through the 1.0 codec, the log, the agent and the 0.3 codec", async () => {
  const { rpc, url } = await startA2AServer(echoParts);
  const v03Rpc = createA2ARpcClient(url, {});
  await fc.assert(
    fc.asyncProperty(messageArbitrary, fc.option(objectArbitrary), async (message, metadata) => {
      const { task } = await rpc.getResult("SendMessage", { message, metadata });
      expect([omitIds(task.history[0]), task.artifacts[0].parts]).toEqual([message, message.parts]);
      const v03Message = omitIds((await v03Rpc.getResult("tasks/get", { id: task.id })).history[0]);
      const v03Task = await v03Rpc.getResult("message/send", { message: v03Message });
      expect([omitIds(v03Task.history[0]), v03Task.artifacts[0].parts]).toEqual([v03Message, v03Message.parts]);
      expect(omitIds((await rpc.get(v03Task.id)).history[0])).toEqual(message);
    }),
    PROPERTY_OPTIONS,
  );
});

test("all ProtoJSON input forms of a message parse to the same message", async () => {
  const { rpc } = await startA2AServer(echoParts);
  const toSnakeCaseKeys = (fields) =>
    Object.fromEntries(
      Object.entries(fields).map(([key, value]) => [key.replace(/[A-Z]/g, "_$&").toLowerCase(), value]),
    );
  const UNSET_PART_FIELDS = {
    text: null,
    raw: null,
    url: null,
    data: null,
    filename: "",
    media_type: null,
    metadata: null,
    future: 1,
  };
  const toAlternativeForm = (message) => ({
    ...{ task_id: "", context_id: null, extensions: [], kind: "message" },
    ...toSnakeCaseKeys(message),
    role: message.role === "ROLE_USER" ? 1 : 2,
    parts: message.parts.map(({ raw, ...fields }) => ({
      ...UNSET_PART_FIELDS,
      ...toSnakeCaseKeys(fields),
      raw: raw && Buffer.from(raw, "base64").toString("base64url").replace(/.{8}/g, "$&\r\n"),
    })),
  });
  await fc.assert(
    fc.asyncProperty(messageArbitrary, async (message) => {
      const { task } = await rpc.getResult("SendMessage", {
        tenant: "t",
        message: toAlternativeForm(message),
        configuration: null,
      });
      expect(omitIds(task.history[0])).toEqual(message);
    }),
    PROPERTY_OPTIONS,
  );
});

test("null data reaches the agent, and is wrapped in the response so that the official client can parse it", async () => {
  const { rpc } = await startA2AServer(({ parts }) => (parts[0].data === null ? parts : "lost"));
  const { parts } = (await rpc.send([{ data: null }])).artifacts[0];
  expect(Message.fromJSON({ parts }).parts[0].content).toEqual({ $case: "data", value: { value: null } });
  expect((await rpc.send(parts)).artifacts[0].parts).toEqual(parts);
});

test("the agent receives merged request and message metadata, and a file part with text is sent as bytes", async () => {
  const { rpc } = await startA2AServer(({ metadata }) => [
    { type: "data", data: metadata },
    { type: "file", name: "a.txt", url: "file:///a.txt", text: "é" },
  ]);
  const params = {
    message: buildUserMessage("hi", { metadata: { both: "message" } }),
    metadata: { both: "request", trace_id: 7 },
  };
  expect((await rpc.getResult("SendMessage", params)).task.artifacts[0].parts).toEqual([
    { data: { both: "message", trace_id: 7 } },
    { raw: "w6k=", filename: "a.txt" },
  ]);
});

/** Returns an arbitrary that generates `value` with one field, at any depth, replaced or removed. */
function createMutationArbitrary(value) {
  const replacement = fc.oneof(jsonArbitrary, fc.constant(undefined));
  if (typeof value !== "object" || value === null) return replacement;
  const fieldMutations = Object.keys(value).map((key) =>
    createMutationArbitrary(value[key]).map((mutated) =>
      Object.assign(Array.isArray(value) ? [] : {}, value, { [key]: mutated }),
    ),
  );
  return fc.oneof(
    replacement,
    ...fieldMutations.map((arbitrary) => ({ arbitrary, weight: typeof value.jsonrpc === "string" ? 1 : 3 })),
  );
}

const V1_PARTS = [{ text: "hi" }, { raw: "aGk=", mediaType: "text/plain" }, { data: {} }];
const V03_PARTS = [
  { kind: "text", text: "hi" },
  { kind: "file", file: { bytes: "aGk=" } },
];
const LIST_PARAMS = {
  contextId: "c",
  status: 3,
  pageSize: 1,
  pageToken: "",
  statusTimestampAfter: "2026-01-01T00:00:00Z",
};

test.each([
  [
    "1.0",
    "SendMessage",
    { message: buildUserMessage(V1_PARTS, { contextId: "c" }), configuration: { historyLength: 1 } },
  ],
  ["1.0", "ListTasks", { ...LIST_PARAMS, includeArtifacts: true }],
  ["1.0", "GetTask", { id: "nope", historyLength: 1 }],
  [
    "0.3",
    "message/send",
    { message: buildUserMessage(V03_PARTS, { role: "user" }), configuration: { blocking: true } },
  ],
])(
  "a mutated %s %s request returns a result or a well-formed error, never an internal error",
  async (version, method, params) => {
    const { url, runtime } = await startA2AServer(echoParts);
    const rpc = createA2ARpcClient(url, { "a2a-version": version });
    const request = { jsonrpc: "2.0", id: 1, method, params };
    const bodyArbitrary = fc.oneof(
      textArbitrary,
      createMutationArbitrary(request).map((mutated) => JSON.stringify(mutated)),
      {
        weight: 3,
        arbitrary: createMutationArbitrary(params).map((mutated) => JSON.stringify({ ...request, params: mutated })),
      },
    );
    await fc.assert(
      fc.asyncProperty(bodyArbitrary, async (body) => {
        const response = await rpc.post(method, undefined, { body });
        const { jsonrpc, id, result, error } = await response.json();
        expect([response.status, jsonrpc, id === undefined, !result]).toEqual([200, "2.0", false, Boolean(error)]);
        if (!error) return;
        expect([-32700, -32600, -32601, -32602, -32001]).toContain(error.code);
        expect(error.message).toMatch(/^.{1,500}$/);
        expect(version === "1.0" ? error.data[0] : error.data).toMatchObject({
          reason: expect.stringMatching(/^[A-Z_]+$/),
        });
      }),
      { ...PROPERTY_OPTIONS, numRuns: 250 },
    );
    expect(runtime.logger.lines).toEqual([]);
  },
);
