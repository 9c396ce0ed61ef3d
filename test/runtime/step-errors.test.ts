import { expect, onTestFinished, test, vi } from "vitest";
import { GraphportError, memoryStore } from "../../src/index.ts";
import { createCrashableStore } from "../support/fault-injection.ts";
import { createGate, openRuntime, waitForever } from "../support/runtime.ts";
import { answerAndSettle, createSingleNodeAgent, filterEvents, sendAndSettle, startPausedRun } from "./helpers.ts";

class OutOfStockError extends Error {
  override name = "OutOfStockError";
  sku = "A-1";
}

const RETRY_ONCE = { retry: { attempts: 2, delayMs: 1 } };

/** Returns the value that a node catches after a restart, if its step threw `thrownValue` before it. */
async function replayThrownValue(thrownValue) {
  const effect = vi.fn().mockRejectedValueOnce(thrownValue).mockResolvedValue("primary");
  const caughtValues = [];
  const { restart } = await startPausedRun(async (_input, ctx) => {
    await ctx.step("ship", effect).catch((error) => caughtValues.push(error));
    await ctx.approve("fallback", { title: "Ship with fallback?" });
  });
  const run = await restart();
  expect((await answerAndSettle(run, true)).status).toBe("completed");
  expect(effect).toHaveBeenCalledTimes(1);
  expect(caughtValues).toHaveLength(2);
  expect(caughtValues[0]).toBe(thrownValue);
  return { replayedValue: caughtValues[1], storedText: JSON.stringify(run.events()) };
}

test.each([Error, TypeError, RangeError, SyntaxError])(
  "a replayed %o keeps its class and properties",
  async (Class) => {
    const { replayedValue } = await replayThrownValue(Object.assign(new Class("refused"), { code: "E1", status: 503 }));
    expect(replayedValue.constructor).toBe(Class);
    expect(replayedValue).toMatchObject({ message: "refused", code: "E1", status: 503 });
  },
);

test("a replayed GraphportError keeps its code and `retryable`", async () => {
  const { replayedValue } = await replayThrownValue(new GraphportError("failed", "Declined.", { retryable: true }));
  expect(replayedValue).toBeInstanceOf(GraphportError);
  expect(replayedValue).toMatchObject({ code: "failed", message: "Declined.", retryable: true });
});

test.each([
  [new OutOfStockError("none left"), { name: "OutOfStockError", message: "none left", sku: "A-1" }],
  [new DOMException("too slow", "TimeoutError"), { name: "TimeoutError", message: "too slow" }],
  [new TypeError("fetch failed", { cause: new OutOfStockError("inner") }), { cause: { message: "inner", sku: "A-1" } }],
  [new Error("outer", { cause: "text cause" }), { cause: "text cause" }],
])("a replayed error keeps the name and cause of %s", async (error, expectedFields) => {
  expect((await replayThrownValue(error)).replayedValue).toMatchObject(expectedFields);
});

test("an error that is its own cause is replayed", async () => {
  const error = new Error("cyclic");
  error.cause = error;
  expect((await replayThrownValue(error)).replayedValue.cause.message).toBe("cyclic");
});

test.each(["text", "", 0, false, null, undefined, { status: 404, reason: "gone" }])(
  "the thrown value %j is replayed",
  async (value) => {
    expect((await replayThrownValue(value)).replayedValue).toEqual(value);
  },
);

const SECRET = "sk-0123456789abcdef";

test.each([
  ["a message", new Error(`Invalid key ${SECRET}`)],
  ["a property", Object.assign(new Error("failed"), { url: `/v1?key=${SECRET}` })],
  ["a cause", new Error("failed", { cause: new Error(SECRET) })],
  ["a thrown string", `Invalid key ${SECRET}`],
  ["a thrown object", { message: `Invalid key ${SECRET}` }],
  ["a thrown array", [SECRET]],
])("an environment secret in %s is not stored", async (_name, thrownValue) => {
  vi.stubEnv("SHOP_API_KEY", SECRET);
  onTestFinished(() => vi.unstubAllEnvs());
  expect((await replayThrownValue(thrownValue)).storedText).not.toContain(SECRET);
});

test.each([
  ["an error", (fields) => Object.assign(new Error("failed"), fields)],
  ["a thrown object", (fields) => fields],
])("the request that %s holds is not stored, and its text is truncated", async (_name, createThrownValue) => {
  const fields = { request: { headers: { authorization: "Bearer private" } }, body: "x".repeat(100_000) };
  const { storedText } = await replayThrownValue(createThrownValue(fields));
  expect(storedText).not.toContain("Bearer private");
  expect(storedText.length).toBeLessThan(20_000);
});

const createHttpError = () => Object.assign(new Error("failed"), { response: { status: 409 } });

const UNRESTORABLE_CHECKS = {
  "rethrows an error of another class": [
    () => new OutOfStockError(),
    (error) => {
      if (!(error instanceof OutOfStockError)) throw error;
    },
  ],
  "wraps an error of another class": [
    () => new OutOfStockError(),
    (error) => {
      if (!(error instanceof OutOfStockError)) throw new Error("Unexpected error", { cause: error });
    },
  ],
  "reads an object-valued property": [createHttpError, (error) => expect(error.response.status).toBe(409)],
};

test.each(Object.entries(UNRESTORABLE_CHECKS))(
  "a catch block that %s gets the original error, from a second execution of the step",
  async (_name, [createError, checkError]) => {
    const effect = vi.fn(() => Promise.reject(createError()));
    const { restart } = await startPausedRun(async (_input, ctx) => {
      ctx.say("Shipping. ");
      await ctx.step("ship", effect).catch(checkError);
      ctx.say("No stock. ");
      ctx.say(String(await ctx.approve("fallback", { title: "Ship with fallback?" })));
    });
    const view = await answerAndSettle(await restart(), true);
    expect(view).toMatchObject({ status: "completed", text: "Shipping. No stock. true" });
    expect(effect).toHaveBeenCalledTimes(2);
  },
);

test("an `instanceof` test passes after a crash that directly follows the step's error", async () => {
  const store = memoryStore();
  const crashableStore = createCrashableStore(store);
  const errorCaught = createGate();
  const createShippingAgent = (onCaught) => async (_input, ctx) => {
    try {
      await ctx.step("ship", () => Promise.reject(new OutOfStockError()));
    } catch (error) {
      if (!(error instanceof OutOfStockError)) throw error;
      return onCaught();
    }
  };
  const hangingAgent = createShippingAgent(() => Promise.all([errorCaught.release(), waitForever()]));
  const { id } = await (await openRuntime(hangingAgent, { store: crashableStore })).thread().send("go");
  await errorCaught;
  await crashableStore.kill();
  const runtime = await openRuntime(
    createShippingAgent(() => "fallback"),
    { store },
  );
  expect(await (await runtime.run(id)).settled()).toMatchObject({ status: "completed", text: "fallback" });
});

test.each([new Error("down"), new OutOfStockError("down")])(
  "a node that rethrows %s after a refusal fails, and does not run the step again",
  async (error) => {
    const effect = vi.fn().mockRejectedValueOnce(error).mockResolvedValue("primary");
    const node = async (_state, ctx) => {
      try {
        ctx.say(await ctx.step("ship", effect));
      } catch (caughtError) {
        if (!(await ctx.approve("fallback", { title: "Ship with fallback?" }))) throw caughtError;
      }
    };
    const { restart } = await startPausedRun(createSingleNodeAgent({}, node));
    expect(await answerAndSettle(await restart(), false)).toMatchObject({ status: "failed", text: "" });
    expect(effect).toHaveBeenCalledTimes(1);
  },
);

test("a retry runs a failed step again with the same idempotency key, and replaces the output after it", async () => {
  const quote = vi.fn(() => "Quote. ");
  const ship = vi.fn().mockRejectedValueOnce(new Error("down")).mockResolvedValue("Shipped.");
  const node = async (_state, ctx) => {
    ctx.say(await ctx.step("quote", quote));
    try {
      ctx.say(await ctx.step("ship", ship));
    } catch (error) {
      ctx.say("Failed. ");
      await ctx.step("report", () => {});
      throw error;
    }
  };
  const runtime = await openRuntime(createSingleNodeAgent({}, node, RETRY_ONCE));
  expect(await sendAndSettle(runtime.thread(), "go")).toMatchObject({ status: "completed", text: "Quote. Shipped." });
  expect(quote).toHaveBeenCalledTimes(1);
  expect(ship.mock.calls[1]).toEqual(ship.mock.calls[0]);
});

test("a retry does not repeat a failure that a completed step caught", async () => {
  const probe = vi.fn().mockRejectedValue(new Error("down"));
  const finish = vi.fn().mockRejectedValueOnce(new Error("down")).mockResolvedValue("done");
  const node = async (_state, ctx) => {
    await ctx.step("check", () => ctx.step("probe", probe).catch(() => ctx.say("unavailable ")));
    ctx.say(await ctx.step("finish", finish));
  };
  const run = await (await openRuntime(createSingleNodeAgent({}, node, RETRY_ONCE))).thread().send("go");
  expect((await run.settled()).text).toBe("unavailable done");
  expect(probe).toHaveBeenCalledTimes(1);
  expect(filterEvents(run, "retried")).toMatchObject([{ node: "node", error: { message: "down" } }]);
});
