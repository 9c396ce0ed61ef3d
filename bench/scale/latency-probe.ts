// Sends echo requests until the parent thread posts a message, then posts their latencies.
// It runs in its own thread, so that the latencies exclude the time that the parent spends reading large replies.
import { parentPort, workerData } from "node:worker_threads";
import { A2AClient } from "../clients/a2a.ts";
import { createHttp1Client } from "../clients/http.ts";
import { runOperations, runWhile } from "../harness/load.ts";
import { createEchoTurn } from "../script.ts";

const WARM_UP_OPERATIONS = 200;

const client = new A2AClient(createHttp1Client(workerData.url));
const callers = [() => client.sendTurn(createEchoTurn())];
let isStopped = false;

await runOperations(WARM_UP_OPERATIONS, callers);
parentPort?.once("message", () => {
  isStopped = true;
});
parentPort?.postMessage("ready");
parentPort?.postMessage(await runWhile(() => !isStopped, callers));
