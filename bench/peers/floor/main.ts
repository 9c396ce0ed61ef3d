// The floor is the lower bound on a server's cost: it sends the same messages, with no validation and no engine.
import { readLines } from "../../lines.ts";
import { isStdio } from "../responder.ts";
import { handleAcpRequest } from "./acp.ts";
import { createBatcher } from "./batching.ts";

if (isStdio) {
  const writeLine = createBatcher<string>((lines) => process.stdout.write(`${lines.join("\n")}\n`));
  readLines(process.stdin, (line) => handleAcpRequest(JSON.parse(line), writeLine));
} else {
  await import("./http.ts");
}
