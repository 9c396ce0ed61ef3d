import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { getTaskState, getTaskText, joinPartsText } from "../support/a2a-wire.ts";
import { storeFactories } from "../support/runtime.ts";
import { REPOSITORY_ROOT, runTsc, writeTypeScriptProject } from "../support/tsc.ts";
import { buildStreamedText, NON_BLOCKING, startA2AServer } from "./fixture.ts";

/** Starts the example agent, and the remote agent that it delegates to. */
async function startDelegation(options?) {
  const remote = await startA2AServer();
  vi.stubEnv("DELEGATE_URL", remote.url);
  onTestFinished(() => {
    vi.unstubAllEnvs();
  });
  const getRemoteStates = async () => (await remote.rpc.getResult("ListTasks")).tasks.map(getTaskState);
  const pollRemoteStates = () => expect.poll(getRemoteStates, { timeout: 20_000 });
  // The example reads DELEGATE_URL when it loads.
  const { default: delegateAgent } = await import(
    /* @vite-ignore */ `../../examples/delegate.ts?${remote.server.port}`
  );
  return { ...(await startA2AServer(delegateAgent, options)), delegateAgent, pollRemoteStates };
}

test("the example compiles", () => {
  const projectDirectory = writeTypeScriptProject({
    "delegate.ts": readFileSync(join(REPOSITORY_ROOT, "examples/delegate.ts"), "utf8"),
  });
  onTestFinished(() => rmSync(projectDirectory, { recursive: true }));
  expect(runTsc(projectDirectory).diagnostics).toEqual([]);
});

test("the example forwards the remote agent's reply, question and failure", async () => {
  const { rpc } = await startDelegation();
  expect(getTaskText(await rpc.send("hello"))).toBe("hello");
  expect(getTaskText(await rpc.send("stream 5 20"))).toBe(buildStreamedText(5));
  const paused = await rpc.send("ask");
  expect(joinPartsText(paused.status.message.parts)).toBe("Which city?");
  expect(getTaskText(await rpc.send("Oslo", { taskId: paused.id }))).toBe("city=Oslo");
  const failed = await rpc.send("reject");
  expect([getTaskState(failed), joinPartsText(failed.status.message.parts)]).toEqual([
    "rejected",
    expect.stringContaining("Unsupported request."),
  ]);
});

test("approvals are forwarded across a restart, without creating a second remote task", async () => {
  const store = storeFactories.sqlite();
  const { rpc, runtime, delegateAgent, pollRemoteStates } = await startDelegation({ store });
  const { id: taskId } = await rpc.send("approve 2");
  expect((await rpc.send("yes", { taskId })).status.message.parts[1].data).toMatchObject({
    kind: "approval",
    prompt: "Deploy 2?",
  });
  await runtime.close();
  expect(getTaskText(await (await startA2AServer(delegateAgent, { store })).rpc.send("no", { taskId }))).toBe(
    "approved denied ",
  );
  await pollRemoteStates().toEqual(["completed"]);
});

test.each([
  ["hang", "working"],
  ["approve", "input-required"],
])("a cancel is forwarded to the remote task of the command %s, in the state %s", async (text, state) => {
  const { rpc, pollRemoteStates } = await startDelegation();
  const { id } = await rpc.send(text, {}, state === "working" ? NON_BLOCKING : {});
  await pollRemoteStates().toEqual([state]);
  await rpc.getResult("CancelTask", { id });
  await pollRemoteStates().toEqual(["canceled"]);
});
