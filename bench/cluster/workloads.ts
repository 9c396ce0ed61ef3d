import { A2AClient } from "../clients/a2a.ts";
import { createHttp1Client } from "../clients/http.ts";
import { bundleModule } from "../harness/bundle.ts";
import { startGraphport } from "../harness/graphport.ts";
import { type Caller, createArray, getPercentile, measureThroughput, runOperations } from "../harness/load.ts";
import { type MeasuredProcess, type Sandbox, withSandbox } from "../harness/sandbox.ts";
import { createEchoTurn } from "../script.ts";
import type { Comparison, Sample } from "../workload.ts";
import { canMeasureDatabase, withDatabase } from "./database.ts";

const CALLER_COUNT = 64;
const SEQUENTIAL_CALL_COUNT = 200;

type StartReplica = (sandbox: Sandbox, databaseUrl: string) => Promise<MeasuredProcess>;

const startGraphportReplica: StartReplica = (sandbox, store) => startGraphport(sandbox, "serve", { store });

const startPeerReplica: StartReplica = async (sandbox, databaseUrl) =>
  sandbox.startProcess([await bundleModule("peers/a2a-sdk.ts"), "port", "durable"], { PEER_DATABASE_URL: databaseUrl });

/**
 * Distributes blocking sends round-robin over replicas that both serve requests and execute runs. The CPU time
 * includes the database's. The agent does no work, so the latency of a sequential call is all overhead ("Added ms").
 */
function measureCluster(startReplica: StartReplica, replicaCount: number): Promise<Sample> {
  return withDatabase((database) =>
    withSandbox(async (sandbox) => {
      const replicas: MeasuredProcess[] = [];
      const clients: A2AClient[] = [];
      // Replicas start sequentially, because the peer's migrations cannot run concurrently.
      while (replicas.length < replicaCount) {
        const replica = await startReplica(sandbox, database.url);
        replicas.push(replica);
        clients.push(new A2AClient(createHttp1Client(await replica.waitForUrl())));
      }
      let clientIndex = 0;
      const caller: Caller = () => {
        clientIndex = (clientIndex + 1) % replicaCount;
        return (clients[clientIndex] as A2AClient).sendTurn(createEchoTurn());
      };
      const callers = createArray(CALLER_COUNT, () => caller);
      const { rate, columns } = await measureThroughput([...replicas, database], callers);
      const sequentialLatenciesMs = await runOperations(SEQUENTIAL_CALL_COUNT, [caller]);
      return { rate, columns: { ...columns, "Added ms": getPercentile(sequentialLatenciesMs, 50) } };
    }),
  );
}

function createComparison(name: string, replicaCount: number): Comparison {
  return {
    group: "cluster",
    name,
    measureGraphport: () => measureCluster(startGraphportReplica, replicaCount),
    peers: [{ name: "Stack", measure: () => measureCluster(startPeerReplica, replicaCount), targetRatio: 3 }],
  };
}

export const clusterComparisons: Comparison[] = canMeasureDatabase
  ? [createComparison("one-worker", 1), createComparison("two-workers", 2)]
  : [];

if (!canMeasureDatabase) console.error('Skipping the group "cluster": it requires Linux and a PostgreSQL server.');
