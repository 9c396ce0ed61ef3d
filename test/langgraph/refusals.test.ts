import { interrupt } from "@langchain/langgraph";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import {
  answerQuestions,
  createReplyUpdate,
  createSequentialGraph,
  echoHistory,
  openHostedRuntime,
} from "./fixtures.ts";

const text = (value: string) => ({ type: "text", text: value });
const data = (value) => ({ type: "data", data: value });

/** A2A and ACP answer with a message, and `run.answer` with a value. */
const REFUSALS = [
  ...["no", false, { approved: false }].map((value) => ({ value })),
  ...[[text("No.")], [text("false")], [text("nope")], [text('{"approved":false}')], [data({ approved: false })]]
    .concat([[data({ approved: false }), text("Too risky")]])
    .map((parts) => ({ message: { id: "m", parts } })),
];

async function answerNode(node, answer) {
  const run = await (await openHostedRuntime(createSequentialGraph({ node }))).thread().send("Go");
  await run.respond((await run.settled()).questions[0].id, answer);
  return run.settled();
}

const report = (isDeleted) => createReplyUpdate(isDeleted ? "deleted" : "kept");

describe.each([
  ["truthiness", "yes", () => report(Boolean(interrupt("Delete?")))],
  ["a condition", "yes", () => (interrupt("Delete?") ? report(true) : report(false))],
  ["equality to an approval", "yes", () => report(interrupt("Delete?") === "yes")],
  ["inequality to a refusal", "yes", () => report(interrupt("Delete?") !== "no")],
  ["inequality to false", true, () => report(interrupt("Delete?") !== false)],
  ["inequality to another word", "go", () => report(interrupt("Delete?") !== "abort")],
  ["normalized text", "Yes", () => report(interrupt("Delete?").trim().toLowerCase().startsWith("y"))],
  ["a regular expression", "yes", () => report(!/^n/i.test(interrupt("Delete?")))],
  ["a property", { approved: true }, () => report(interrupt("Delete?").approved !== false)],
  [
    "a destructured property",
    { approved: true },
    () => {
      const { approved } = interrupt({ question: "Delete?" });
      return report(!!approved);
    },
  ],
  [
    "a variable",
    "yes",
    async () => {
      const answer = await interrupt("Delete?");
      if (!answer) return report(false);
      return createReplyUpdate(`deleted${answer === "all" ? " all" : ""}`);
    },
  ],
])("a node that tests an answer by %s", (_description, approval, node) => {
  test("takes its refusal branch for every form of refusal", async () => {
    for (const answer of REFUSALS) {
      expect(await answerNode(node, answer), JSON.stringify(answer)).toMatchObject({
        status: "completed",
        text: "kept",
      });
    }
  });

  test("receives an approval", async () => {
    expect((await answerNode(node, { value: approval })).text).toBe("deleted");
  });
});

const confirm = () => interrupt("Delete?");

test.each([
  ["passes the answer to other code", () => report(interrupt("Delete?"))],
  ["calls interrupt through other code", () => report(confirm())],
  ["compares with a word that is not a refusal", () => report(interrupt("Delete?") !== "keep")],
  ["tests for a property that a refusal lacks", () => report(!interrupt("Delete?").rejected)],
  [
    "ignores the answer",
    () => {
      interrupt("Delete?");
      return report(true);
    },
  ],
])("a refusal cancels the run of a node that %s", async (_description, node) => {
  for (const value of ["no", { approved: false }, "No, keep it", "Please don’t delete it."]) {
    expect(await answerNode(node, { value })).toMatchObject({ status: "cancelled", text: "" });
  }
});

test.each(["Oslo", "no", "No, make it shorter", "42", "true", "Norway"])(
  "the free text %j arrives as text",
  async (value) => {
    const node = () => createReplyUpdate(`<${interrupt("Notes?")}>`);
    expect((await answerNode(node, { message: { id: "m", parts: [text(value)] } })).text).toBe(`<${value}>`);
  },
);

test("a sentence that begins with a refusal does not pass a test of truthiness", async () => {
  const node = () => report(!!interrupt("Delete?"));
  expect((await answerNode(node, { value: "No, keep it" })).text).toBe("kept");
});

test.each([
  ["Delete?", "No, we still need those files", "cancelled"],
  ["Delete?", "Don't touch the logs", "cancelled"],
  ["Delete?", "only the old ones", "completed"],
  ["Toppings?", "no onions", "completed"],
  ["Any feedback?", "No, make it shorter", "completed"],
])("when a helper function asks %j, the text %j leaves the run %s", async (prompt, value, status) => {
  const askQuestion = () => interrupt(prompt);
  const result = await answerNode(() => createReplyUpdate(askQuestion()), { value });
  expect(result).toMatchObject({ status, text: status === "completed" ? value : "" });
});

test("a refusal keeps its other properties", async () => {
  const node = () => {
    const review = interrupt("Publish?");
    return createReplyUpdate(review.approved ? "published" : review.comment);
  };
  expect((await answerNode(node, { value: { approved: false, comment: "Too long" } })).text).toBe("Too long");
});

test("a refusal that matches a responseSchema reaches other code, but not a test that it would pass", async () => {
  const options = { responseSchema: z.string() };
  const echo = () => createReplyUpdate(interrupt("Allergies?", options));
  expect((await answerNode(echo, { value: "no" })).text).toBe("no");
  const runtime = await openHostedRuntime(
    createSequentialGraph({ node: () => report(!!interrupt("Delete?", options)) }),
  );
  expect((await answerQuestions(await runtime.thread().send("Go"), "no")).status).toBe("cancelled");
});

test.each([
  ["an object", () => ({ messages: [{ role: "user", content: interrupt("Next?") }] })],
  ["a tuple", () => ({ messages: [["user", interrupt("Next?")]] })],
])('"no" can be the content of a user message that is %s', async (_form, node) => {
  const runtime = await openHostedRuntime(createSequentialGraph({ node, echoHistory }));
  expect((await answerQuestions(await runtime.thread().send("Go"), "no")).text).toBe("Go|no");
});
