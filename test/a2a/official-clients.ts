import { AgentCard, SendMessageRequest, Task } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { ClientFactory as V03ClientFactory } from "a2a-sdk-v03/client";
import { buildUserMessage } from "../support/a2a-wire.ts";

function defineV1Client(TransportFactory) {
  return async (url, serviceParameters?) => {
    const client = await new ClientFactory({ transports: [new TransportFactory()] }).createFromUrl(`${url}/`);
    return {
      async sendText(text, messageFields?, configuration?) {
        const request = SendMessageRequest.fromJSON({ message: buildUserMessage(text, messageFields), configuration });
        return Task.toJSON(await client.sendMessage(request, { serviceParameters }));
      },
      getCard: async (verifySignature?) =>
        AgentCard.toJSON(await client.getAgentCard({ serviceParameters }, verifySignature)),
    };
  };
}

async function connectV03Client(url, serviceParameters?) {
  const client = await new V03ClientFactory().createFromUrl(`${url}/`);
  return {
    sendText(text, messageFields?, configuration?) {
      const message = buildUserMessage([{ kind: "text", text }], { kind: "message", role: "user", ...messageFields });
      return client.sendMessage({ message, configuration }, { serviceParameters });
    },
    getCard: () => client.getAgentCard({ serviceParameters }),
  };
}

/** `[name, connectClient]` for each binding. The clients take any request field, and return their version's JSON. */
export const V1_CLIENTS = [
  ["1.0 JSON-RPC", defineV1Client(JsonRpcTransportFactory)],
  ["1.0 REST", defineV1Client(RestTransportFactory)],
  ["1.0 gRPC", defineV1Client(GrpcTransportFactory)],
];

export const ALL_CLIENTS = [...V1_CLIENTS, ["0.3", connectV03Client]];
