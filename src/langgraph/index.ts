export { type LangGraphOptions, langGraph } from "./program.ts";
