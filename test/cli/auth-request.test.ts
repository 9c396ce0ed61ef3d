import { expect, test } from "vitest";
import { runCli } from "../support/cli.ts";
import { createAgentProject } from "./fixtures.ts";

const AGENT_SOURCE = `import { agent } from "graphport";
export default agent({
  name: "calendar",
  run: async (_input, ctx) => String(await ctx.waitForAuth("sign-in", { prompt: "Sign in." })),
});`;

test("chat shows an auth request, and the next message resumes the run", async () => {
  const cwd = createAgentProject({ "calendar.ts": AGENT_SOURCE });
  const { stdout, stderr } = await runCli(["chat", "calendar.ts", "go"], { cwd });
  expect(stdout + stderr).toContain('Then reply "done".');
  expect(stdout + stderr).not.toContain("graphport/auth");
  expect((await runCli(["chat", "calendar.ts", "-c", "done"], { cwd })).stdout).toBe("true\n");
});
