import { expect, test } from "vitest";
import { agent, END, graph, START, value } from "../../src/index.ts";
import { tokens } from "../../src/server/index.ts";
import { readSseEvents } from "../support/a2a-wire.ts";
import { waitUntil } from "../support/wait-until.ts";
import {
  expectNodeStatus,
  expectText,
  getButton,
  getLink,
  getRegion,
  pollExpectation,
  sendChatMessage,
  serveAgent,
  setUpBrowser,
  TOKEN_BY_PRINCIPAL,
  TOKEN_LIST,
} from "./fixture.ts";

const openPage = setUpBrowser();

const billingAgent = agent({
  name: "billing",
  graph: graph({ invoice: value("") })
    .nodes({
      findInvoice: () => ({ invoice: "private invoice" }),
      async awaitPayment(_, ctx) {
        ctx.say(String(await ctx.waitForEvent("payment", { name: "private-payment" })));
      },
    })
    .edges({ [START]: "findInvoice", findInvoice: "awaitPayment", awaitPayment: END }),
});

/** Runs the operation that its message names. */
const deskAgent = agent({
  name: "desk",
  agents: [billingAgent],
  schedules: [{ name: "nightly", cron: "0 0 1 1 *", message: "private schedule" }],
  graph: graph({ reply: value("") })
    .nodes(
      {
        async handle(_, ctx) {
          const operations = {
            retry: () => Promise.reject(new Error("The provider is down.")),
            event: () => ctx.waitForEvent("private key", { name: "paid" }),
            child: async () => (await ctx.callAgent("private key", billingAgent, "private message")).text,
            approve: () => ctx.approve("refund", { title: "Refund?", role: "manager", input: { amount: 40 } }),
            ask: () => ctx.ask("private key", { prompt: "Which private account?", role: "manager" }),
            expire: () => ctx.approve("send", { title: "Hurry?", timeout: 1500 }),
          };
          ctx.say(`${ctx.input.text}=${await operations[ctx.input.text]?.()}`);
        },
      },
      { handle: { retry: { attempts: 2, delayMs: 600_000, maxDelayMs: 600_000 } } },
    )
    .edges({ [START]: "handle", handle: END }),
});

async function startSuspendedRun(runtime, message, principal = "local") {
  const run = await runtime.thread({ principal }).send(message);
  await waitUntil(() => run.status === "suspended");
  return run;
}

test("a task that waits for its retry is suspended, and its timer is not a task", async () => {
  const { url, runtime } = await serveAgent(deskAgent);
  const run = await startSuspendedRun(runtime, "retry");
  const page = await openPage(`${url}/ui/#/run?id=${run.id}`);
  await expectNodeStatus(page, "handle").toBe("suspended");
  await page.getByRole("option", { name: "handle" }).click();
  await expectText(getRegion(page, "Details")).toMatch(/a retry at .*The provider is down/s);
  expect(await page.getByRole("option").count()).toBe(3);
});

test("a called agent's run is linked from its caller, and drawn on its own graph", async () => {
  const { url, runtime } = await serveAgent(deskAgent);
  const run = await startSuspendedRun(runtime, "child");
  const page = await openPage(`${url}/ui/#/run?id=${run.id}`);
  await expectText(getRegion(page, "Details")).toContain('the agent "billing"');
  await getLink(page, "Inspect its run").click();
  await expectNodeStatus(page, "awaitPayment").toBe("suspended");
  expect(await page.locator('[data-node="handle"]').count()).toBe(0);
  await expectText(getRegion(page, "Details")).toMatch(/the event "private-payment".*private invoice/s);
  await runtime.sendEvent("private-payment", 7);
  await expectNodeStatus(page, "awaitPayment").toBe("completed");
  await getLink(page, run.id.slice(-8)).click();
  await expectText(getRegion(page, "Details")).toContain("child=7");
});

test("the inbox has what waits for the user's roles, and answers it", async () => {
  const { url, runtime } = await serveAgent(deskAgent, { authenticate: tokens(TOKEN_LIST, { roles: "bob:manager" }) });
  const runs = [await startSuspendedRun(runtime, "approve", "alice"), await startSuspendedRun(runtime, "ask", "alice")];
  async function openInbox(principal) {
    const page = await openPage(`${url}/ui/#/approvals`);
    await page.getByLabel("Token").fill(TOKEN_BY_PRINCIPAL[principal]);
    await page.keyboard.press("Enter");
    return page;
  }
  await expectText((await openInbox("alice")).locator("main")).toContain("Nothing waits for your roles");
  const page = await openInbox("bob");
  await expectText(page.getByRole("article", { name: "Refund?" })).toMatch(/manager.*alice.*40/s);
  await getButton(page, "Allow").click();
  await page.getByRole("textbox").fill("A1");
  await getButton(page, "Answer").click();
  await expectText(page.locator("main")).toContain("Nothing waits for your roles");
  await pollExpectation(() => runs.map((run) => run.view().text)).toEqual(["approve=true", "ask=A1"]);
});

test("the chat says what a run waits for, takes another message meanwhile, and closes an expired approval", async () => {
  const { url, runtime } = await serveAgent(deskAgent);
  const page = await openPage(`${url}/ui/`);
  await sendChatMessage(page, "event");
  await expectText(page.getByRole("log")).toContain('Waiting for the event "paid".');
  await sendChatMessage(page, "expire");
  await getButton(page, "Allow").waitFor();
  await expectText(page.getByRole("log")).toContain("expire=false");
  expect(await getButton(page, "Allow").count()).toBe(0);
  await runtime.sendEvent("paid", 7);
  await expectText(page.getByRole("log")).toMatch(/expire=false\s+event=7/);
  await pollExpectation(() => getButton(page, "Stop").count()).toBe(0);
});

test("a caller who is not an operator gets no wait, question for a role, called run or schedule", async () => {
  const { url, runtime } = await serveAgent(deskAgent, { authenticate: tokens(TOKEN_LIST) });
  const fetchApi = (path) =>
    fetch(`${url}/ui/api/${path}`, { headers: { authorization: `Bearer ${TOKEN_BY_PRINCIPAL.alice}` } });
  const askingRun = await startSuspendedRun(runtime, "ask", "alice");
  await runtime.answerApproval((await runtime.approvals()).items[0].id, "A1");
  const callingRun = await startSuspendedRun(runtime, "child", "alice");
  const calledRun = await waitUntil(async () => (await runtime.runs({ principal: "alice", origin: "agent" })).items[0]);
  await callingRun.cancel();
  for (const { id } of [askingRun, callingRun]) {
    const frames = await Array.fromAsync(readSseEvents(await fetchApi(`runs/${id}/events`)), ({ data }) => data);
    expect(frames.map(({ event }) => event?.type)).toContain("suspended");
    expect(JSON.stringify(frames)).not.toMatch(/private|answered/);
  }
  expect((await fetchApi(`runs/${calledRun.id}/events`)).status).toBe(404);
  expect(await (await fetchApi("runs")).json()).toMatchObject({ total: 2, items: { length: 2 } });
  for (const path of ["agent", "runs", "threads"]) {
    expect(await (await fetchApi(path)).text()).not.toMatch(/private|billing/);
  }
});
