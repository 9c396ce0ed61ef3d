import { randomUUIDv7 } from "node:crypto";
import { GraphportError } from "./errors.ts";

/** Version 7 UUIDs are ordered by time, so consecutive inserts touch few index pages. */
export function createId(): string {
  return randomUUIDv7();
}

/** Whether every store can hold `name` unchanged. */
export function isValidName(name: string): boolean {
  return typeof name === "string" && /^[^\p{Cc}\p{Cs}]{1,256}$/u.test(name);
}

export function validateName(name: string, label: string): string {
  if (isValidName(name)) return name;
  const message = `${label} must have 1 to 256 characters, none of them a control character.`;
  throw new GraphportError("invalid_input", message);
}
