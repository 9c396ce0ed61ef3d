import { equal } from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { assertReplyText, assertStreamedReply, type Turn } from "../script.ts";
import { type HttpClient, type HttpResponse, readBody, readEvents } from "./http.ts";

interface Artifact {
  readonly parts: readonly { readonly text?: string }[];
}

export interface Task {
  readonly id: string;
  readonly contextId: string;
  readonly status: { readonly state: string };
  readonly artifacts?: readonly Artifact[];
}

export interface TaskEvent {
  readonly task?: Task;
  readonly statusUpdate?: Pick<Task, "status">;
  readonly artifactUpdate?: { readonly artifact: Artifact };
}

export const COMPLETED_STATE = "TASK_STATE_COMPLETED";

/** A minimal A2A 1.0 JSON-RPC client. The official client uses more CPU time than the servers, and would limit them. */
export class A2AClient {
  readonly #httpClient: HttpClient;
  readonly #headers: Readonly<Record<string, string>>;

  constructor(httpClient: HttpClient, headers?: Readonly<Record<string, string>>) {
    this.#httpClient = httpClient;
    this.#headers = { "a2a-version": "1.0", ...headers };
  }

  async callMethod<T>(method: string, params: object): Promise<T> {
    const response = await this.postRequest(method, params);
    const { result, error } = JSON.parse(await readBody(response));
    if (error) throw new Error(`${method} failed: ${error.message}`);
    return result;
  }

  /** Resolves before the response body is read. */
  postRequest(method: string, params: object): Promise<HttpResponse> {
    return this.#httpClient({ path: "/", headers: this.#headers, body: { jsonrpc: "2.0", id: 1, method, params } });
  }

  /** Sends the prompt of `turn` with `messageFields`, such as `contextId`, and verifies the completed task. */
  async sendTurn(turn: Turn, messageFields?: object): Promise<Task> {
    const message = createUserMessage(turn.prompt, messageFields);
    const { task } = await this.callMethod<{ task: Task }>("SendMessage", { message });
    assertTask(turn, task);
    return task;
  }

  async streamTurn(turn: Turn): Promise<void> {
    const response = await this.postRequest("SendStreamingMessage", { message: createUserMessage(turn.prompt) });
    await assertTaskStream(turn, response);
  }

  getTask(id: string | undefined): Promise<Task> {
    return this.callMethod("GetTask", { id });
  }
}

export function createUserMessage(text: string, messageFields?: object): object {
  return { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...messageFields };
}

export function assertTask(turn: Turn, task: Task, expectedState = COMPLETED_STATE): void {
  equal(task.status.state, expectedState);
  assertReplyText(turn, getArtifactTexts(task.artifacts));
}

/** Reads a task's event stream to its end, and verifies the final state and the reply. */
export async function assertTaskStream(turn: Turn, response: HttpResponse): Promise<void> {
  const verifier = new TaskStreamVerifier();
  readEvents<{ result?: TaskEvent }>(response, ({ result = {} }) => verifier.addEvent(result));
  await once(response.body, "end");
  verifier.assertCompleted(turn);
}

/** Collects the reply and the last state of a task's stream. */
export class TaskStreamVerifier {
  readonly #chunks: string[] = [];
  #state: string | undefined;

  addEvent({ task, statusUpdate, artifactUpdate }: TaskEvent): void {
    if (artifactUpdate) {
      for (const { text } of artifactUpdate.artifact.parts) if (text) this.#chunks.push(text);
    } else {
      this.#chunks.push(...getArtifactTexts(task?.artifacts));
      this.#state = (task ?? statusUpdate)?.status.state;
    }
  }

  assertCompleted(turn: Turn): void {
    equal(this.#state, COMPLETED_STATE);
    assertStreamedReply(turn, this.#chunks);
  }
}

function getArtifactTexts(artifacts: readonly Artifact[] = []): string[] {
  return artifacts.flatMap(({ parts }) => parts.flatMap(({ text }) => text || []));
}
