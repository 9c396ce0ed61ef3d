import { type Browser, type BrowserContextOptions, chromium, type Locator, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { type Agent, memoryStore } from "../../src/index.ts";
import { type ServeOptions, serve } from "../../src/server/index.ts";
import { findChromiumPath } from "../support/chromium.ts";
import { createRecordingLogger } from "../support/runtime.ts";

/** Alice's token contains characters that are invalid in a WebSocket subprotocol. */
export const TOKEN_BY_PRINCIPAL = { alice: "alice/secret(0123456789)==", bob: "bob-secret-0123456789" };
export const TOKEN_LIST = `alice:${TOKEN_BY_PRINCIPAL.alice},bob:${TOKEN_BY_PRINCIPAL.bob}`;

const TIMEOUT_MS = 20_000;

/** Starts a server that is closed when the test ends. */
export async function serveAgent(agent: Agent, options: ServeOptions = {}) {
  const server = await serve(agent, { store: memoryStore(), logger: createRecordingLogger(), ...options });
  onTestFinished(() => server.close({ graceMs: 0 }));
  return server;
}

/**
 * Launches one browser for the test file, and returns a function that opens a page in it. A test fails if its page
 * throws an uncaught error, violates the content security policy, or sends a cross-origin request.
 */
export function setUpBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: findChromiumPath(), args: ["--disable-gpu"] });
  });
  afterAll(() => browser.close());

  return async function openPage(url: string, options?: BrowserContextOptions) {
    const page = await browser.newPage({ reducedMotion: "reduce", ...options });
    const violations: string[] = [];
    page.setDefaultTimeout(TIMEOUT_MS);
    page.on("pageerror", (error) => violations.push(error.message));
    page.on("request", (request) => {
      if (!request.url().startsWith(new URL(url).origin)) violations.push(request.url());
    });
    await page.exposeFunction("reportViolation", (directive: string) => violations.push(directive));
    await page.addInitScript(
      `addEventListener("securitypolicyviolation", (event) => reportViolation(event.violatedDirective))`,
    );
    onTestFinished(async () => {
      await page.close();
      expect(violations).toEqual([]);
    });
    await page.goto(url);
    return page;
  };
}

/** Returns an expectation that calls `getValue` until the matcher passes or `TIMEOUT_MS` elapses. */
export const pollExpectation = <T>(getValue: () => T | Promise<T>) => expect.poll(getValue, { timeout: TIMEOUT_MS });

/** Polls the text of all elements that match `locator`, joined by newlines. */
export const expectText = (locator: Locator) => pollExpectation(async () => (await locator.allInnerTexts()).join("\n"));

/** Polls the status that the graph displays for a node. It is null if the run has not reached the node. */
export const expectNodeStatus = (page: Page, nodeName: string) =>
  pollExpectation(() => page.locator(`[data-node="${nodeName}"]`).getAttribute("data-status"));

export const getButton = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
export const getLink = (page: Page, name: string) => page.getByRole("link", { name, exact: true });
export const getRegion = (page: Page, name: string) => page.getByRole("region", { name, exact: true });

export async function sendChatMessage(page: Page, text: string) {
  await page.getByLabel("Message").fill(text);
  await getButton(page, "Send").click();
}

/** Fills in and submits the form of `bookingAgent`. */
export async function submitTripForm(page: Page, city: string) {
  await page.getByLabel("city").fill(city);
  await page.getByLabel("nights").fill("3");
  await page.getByLabel("travel").selectOption("train");
  await page.getByLabel("parking").check();
  await getButton(page, "Answer").click();
}
