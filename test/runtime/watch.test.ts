import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { START_CURSOR } from "../../src/events/cursor.ts";
import { memoryStore } from "../../src/index.ts";
import { createCrashableStore, interceptAppends } from "../support/fault-injection.ts";
import { createGate, openRuntime, waitForever } from "../support/runtime.ts";

const WORDS = Array.from({ length: 30 }, (_, index) => `w${index} `);

async function streamWords(_input, ctx) {
  for (const [index, word] of WORDS.entries()) {
    ctx.say(word);
    if (index % 3 === 0) await sleep(1);
    if (index % 10 === 0) await ctx.step(word, () => {});
  }
}

/** Watches `run` from `cursor`, and returns a getter for the text received so far. */
function watchText(run, cursor) {
  let text = "";
  run.watch((event) => {
    if (event.type === "text") text += event.text;
  }, cursor);
  return () => text;
}

test("the view at any cursor plus the events after that cursor equals the full reply", async () => {
  const runtime = await openRuntime(streamWords);
  const run = await runtime.thread().send("go");
  const subscribers = [];
  run.watch((_event, { cursor }) => {
    subscribers.push({ cursor, initialText: run.view().text, getLaterText: watchText(run, undefined) });
  }, START_CURSOR);
  await run.settled();
  const storedRun = await runtime.run(run.id);
  const fullReply = WORDS.join("");
  expect(subscribers.length).toBeGreaterThan(WORDS.length);
  for (const { cursor, initialText, getLaterText } of subscribers) {
    expect(initialText + getLaterText()).toBe(fullReply);
    for (const handle of [run, storedRun]) {
      const getTextAfterCursor = watchText(handle, cursor);
      expect(handle.view(cursor).text + getTextAfterCursor()).toBe(fullReply);
    }
  }
});

test("a paused or throwing watcher does not block the run, and a resumed watcher misses no event", async () => {
  const run = await (await openRuntime(streamWords)).thread().send("go");
  const receivedEvents = [];
  const pausedWatcher = run.watch((event, watcher) => {
    receivedEvents.push(event);
    if (receivedEvents.length === 3) watcher.pause();
  }, START_CURSOR);
  run.watch(() => {
    throw new Error("listener failed");
  });
  expect((await run.settled()).status).toBe("completed");
  expect(receivedEvents).toHaveLength(3);
  pausedWatcher.resume();
  expect(receivedEvents.flatMap((event) => event.text ?? [])).toEqual(WORDS);
});

test("question and status events are delivered only after they are persisted", async () => {
  const storedBodies: string[] = [];
  const store = interceptAppends(memoryStore(), async (commits, connection) => {
    await sleep(5);
    storedBodies.push(commits[0].body);
    return connection.append(commits);
  });
  const run = await (await openRuntime((_input, ctx) => ctx.ask("q", { prompt: "?" }), { store })).thread().send("go");
  const prematureEvents = [];
  for await (const event of run) {
    const mustBePersisted = event.type !== "text" && event.type !== "finished";
    if (mustBePersisted && !storedBodies.join().includes(JSON.stringify(event))) prematureEvents.push(event);
    if (event.type === "paused") void run.answer(run.view().questions[0].id, "yes");
  }
  expect(prematureEvents).toEqual([]);
  expect(run.view().text).toBe("yes");
});

test("text is persisted while its node runs, and a cursor into text lost in a crash is invalid", async () => {
  const store = memoryStore();
  const crashableStore = createCrashableStore(store);
  const crashed = createGate();
  const emitAcrossCrash = async (_input, ctx) => {
    ctx.say("stored ");
    await crashed;
    ctx.say("lost");
    await waitForever();
  };
  const run = await (await openRuntime(emitAcrossCrash, { store: crashableStore })).thread().send("go");
  const peerRun = await (await openRuntime(() => "a second attempt", { store })).run(run.id);
  await vi.waitFor(() => expect(peerRun.view().text).toBe("stored "));
  const persistedCursor = run.cursor;
  await crashableStore.kill();
  crashed.release();
  await vi.waitFor(() => expect(run.view().text).toBe("stored lost"));
  await peerRun.settled();
  expect(peerRun.hasCursor(persistedCursor)).toBe(true);
  for (const cursor of [run.cursor, "1.2", "1.999.0"]) expect(peerRun.hasCursor(cursor), cursor).toBe(false);
});
