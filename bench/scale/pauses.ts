// Scenarios with runs that pause for input.
import { equal } from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { type A2AClient, assertTask, assertTaskStream, createUserMessage, type Task } from "../clients/a2a.ts";
import { createArray, measureCost, runOperations } from "../harness/load.ts";
import { createEchoTurn, createStreamTurn, type Turn } from "../script.ts";
import type { GrowthScenario } from "./growth.ts";
import { runConcurrently, SCENARIOS_AGENT, startHttpServer, startStdioServer } from "./servers.ts";

const ANSWER_TEXT = "go";
const ECHO_TURN = createEchoTurn();
const FINAL_QUIZ_TURN = toAnswerTurn(createEchoTurn("done"));
const SIZE_IN_QUESTIONS = { unit: "questions in a row", baseSize: 500 };

/** Returns a turn that answers the open question, and expects the reply of `turn`. */
function toAnswerTurn(turn: Turn): Turn {
  return { ...turn, prompt: ANSWER_TEXT };
}

/** Sends `prompt`, verifies that the task then requires input, and returns the task's id. */
async function sendUntilPaused(a2a: A2AClient, prompt: string, messageFields?: object): Promise<string> {
  const params = { message: createUserMessage(prompt, messageFields), configuration: { historyLength: 1 } };
  const { task } = await a2a.callMethod<{ task: Task }>("SendMessage", params);
  equal(task.status.state, "TASK_STATE_INPUT_REQUIRED");
  return task.id;
}

/** Pauses `taskCount` tasks, then answers them all, and returns their ids. */
async function pauseAndAnswerTasks(a2a: A2AClient, taskCount: number, contextId?: string): Promise<string[]> {
  const taskIds: string[] = [];
  await runConcurrently(taskCount, async () => {
    taskIds.push(await sendUntilPaused(a2a, `ask ${ECHO_TURN.prompt}`, { contextId }));
  });
  const pausedTaskIds = [...taskIds];
  await runConcurrently(taskCount, () => a2a.sendTurn(toAnswerTurn(ECHO_TURN), { taskId: pausedTaskIds.pop() }));
  return taskIds;
}

/** If `createContextId` is given, the tasks of each measurement share one context. */
function createPausedTasksScenario(name: string, baseSize: number, createContextId?: () => string): GrowthScenario {
  const setUp: GrowthScenario["setUp"] = async (sandbox) => {
    const { server, a2a } = await startHttpServer(sandbox, SCENARIOS_AGENT);
    return (size) => measureCost([server], () => pauseAndAnswerTasks(a2a, size, createContextId?.()));
  };
  return { name, unit: "tasks, paused and then answered", baseSize, setUp };
}

const interleavedTasksScenario: GrowthScenario = {
  name: "get-interleaved",
  unit: "tasks that were paused in one context",
  baseSize: 200,
  async setUp(sandbox) {
    const { server, a2a } = await startHttpServer(sandbox, SCENARIOS_AGENT);
    return async (size) => {
      const taskIds = await pauseAndAnswerTasks(a2a, size, randomUUID());
      const getNextTask = async (): Promise<void> => assertTask(ECHO_TURN, await a2a.getTask(taskIds.pop()));
      return measureCost([server], () => runConcurrently(size, getNextTask));
    };
  },
};

const subscribersScenario: GrowthScenario = {
  name: "subscribers",
  unit: "readers of 200 chunks",
  baseSize: 100,
  async setUp(sandbox) {
    const { server, a2a } = await startHttpServer(sandbox, SCENARIOS_AGENT);
    const turn = createStreamTurn(200);
    return async (size) => {
      const taskId = await sendUntilPaused(a2a, `ask ${turn.prompt}`);
      return measureCost([server], async () => {
        const responses = await Promise.all(
          createArray(size, () => a2a.postRequest("SubscribeToTask", { id: taskId })),
        );
        await Promise.all([
          ...responses.map((response) => assertTaskStream(turn, response)),
          a2a.sendTurn(toAnswerTurn(turn), { taskId }),
        ]);
      });
    };
  },
};

const a2aQuestionsScenario: GrowthScenario = {
  ...SIZE_IN_QUESTIONS,
  name: "a2a-questions",
  async setUp(sandbox) {
    const { server, a2a } = await startHttpServer(sandbox, SCENARIOS_AGENT);
    return (size) =>
      measureCost([server], async () => {
        const taskId = await sendUntilPaused(a2a, `quiz ${size}`);
        await runOperations(size - 1, [() => sendUntilPaused(a2a, ANSWER_TEXT, { taskId })]);
        await a2a.sendTurn(FINAL_QUIZ_TURN, { taskId });
      });
  },
};

const acpQuestionsScenario: GrowthScenario = {
  ...SIZE_IN_QUESTIONS,
  name: "acp-questions",
  async setUp(sandbox) {
    const { server, acp } = await startStdioServer(sandbox, SCENARIOS_AGENT);
    const questionTurn = toAnswerTurn(createEchoTurn("Continue?"));
    return (size) =>
      measureCost([server], async () => {
        const sessionId = await acp.createSession();
        await acp.sendTurn(sessionId, { ...questionTurn, prompt: `quiz ${size}` });
        await runOperations(size - 1, [() => acp.sendTurn(sessionId, questionTurn)]);
        await acp.sendTurn(sessionId, FINAL_QUIZ_TURN);
      });
  },
};

export const pauseScenarios: GrowthScenario[] = [
  subscribersScenario,
  createPausedTasksScenario("paused", 1000),
  createPausedTasksScenario("paused-in-one-context", 200, randomUUID),
  interleavedTasksScenario,
  a2aQuestionsScenario,
  acpQuestionsScenario,
];
