import { SendMessageRequest, SendMessageResponse, StreamResponse } from "@a2a-js/sdk";
import { A2AService } from "@a2a-js/sdk/server/grpc";
import { Client, credentials, Metadata } from "@grpc/grpc-js";
import type { Turn } from "../script.ts";
import { assertTask, createUserMessage, type Task, type TaskEvent, TaskStreamVerifier } from "./a2a.ts";

/** An A2A client on grpc-js, with one connection. */
export class GrpcClient {
  readonly #client: Client;

  constructor(url: string) {
    this.#client = new Client(new URL(url).host, credentials.createInsecure());
  }

  async sendTurn(turn: Turn): Promise<void> {
    const { path, requestSerialize, responseDeserialize } = A2AService.sendMessage;
    const response = await new Promise<SendMessageResponse>((resolve, reject) => {
      this.#client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        createRequest(turn),
        createMetadata(),
        (error, result) => (result ? resolve(result) : reject(error)),
      );
    });
    assertTask(turn, (SendMessageResponse.toJSON(response) as { task: Task }).task);
  }

  async streamTurn(turn: Turn): Promise<void> {
    const { path, requestSerialize, responseDeserialize } = A2AService.sendStreamingMessage;
    const verifier = new TaskStreamVerifier();
    const stream = this.#client.makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      createRequest(turn),
      createMetadata(),
    );
    for await (const event of stream) verifier.addEvent(StreamResponse.toJSON(event) as TaskEvent);
    verifier.assertCompleted(turn);
  }
}

function createRequest({ prompt }: Turn): SendMessageRequest {
  return SendMessageRequest.fromJSON({ message: createUserMessage(prompt) });
}

function createMetadata(): Metadata {
  const metadata = new Metadata();
  metadata.set("a2a-version", "1.0");
  return metadata;
}
