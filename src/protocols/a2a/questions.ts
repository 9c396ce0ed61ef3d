// Maps a run's questions and answers to A2A messages, and a follow-up message to the question that it answers.
import type { DataPart, Part, Prompt } from "../../core/content.ts";
import { isAuthRequest, type Question } from "../../core/question.ts";
import type { RunView } from "../../events/view.ts";
import type { Run } from "../../runtime/index.ts";
import { type Message, QUESTION_ID_KEY } from "../../transport/a2a/wire.ts";
import { InvalidParamsError, toSingleLine } from "../../transport/jsonrpc/index.ts";
import { isPlainObject, type JsonObject } from "../../util/json.ts";
import { buildAgentMessage, buildClientMessage, replaceParts } from "./messages.ts";

const MULTIPLE_QUESTIONS_HINT = `An answer goes to the first of these, unless a data part names another: {"${QUESTION_ID_KEY}": id}.`;

/**
 * Ordered by when each was first asked, so that a question repeated after an invalid answer keeps its index. Auth
 * requests precede the others, so that the next message to a task in AUTH_REQUIRED answers one.
 */
function getOpenQuestions({ questions, exchanges }: RunView): readonly Question[] {
  if (questions.length < 2) return questions;
  const openQuestionsById = new Map(questions.map((question) => [question.id, question]));
  const orderedIds = new Set(exchanges.map((event) => (event.type === "asked" ? event.question.id : event.id)));
  const orderedQuestions = [...orderedIds].flatMap((id) => openQuestionsById.get(id) ?? []);
  return orderedQuestions.sort((a, b) => Number(isAuthRequest(b)) - Number(isAuthRequest(a)));
}

function toQuestionParts({ id, key, kind, prompt, payload, schema, hint }: Question): Part[] {
  return [
    { type: "text", text: hint === undefined ? prompt : `${prompt}\n${hint}` },
    { type: "data", data: { id, key, kind, prompt, payload, schema, hint } },
  ];
}

/** Returns the newest `maxCount` questions and answers of a task as messages, oldest first. */
export function buildQuestionHistory(run: Run, { exchanges }: RunView, maxCount: number): Message[] {
  const startIndex = Math.max(exchanges.length - maxCount, 0);
  return exchanges.slice(startIndex).map((event, offset) => {
    const index = startIndex + offset;
    if (event.type === "asked") return buildAgentMessage(run, `question-${index}`, toQuestionParts(event.question));
    const { answer } = event;
    if ("message" in answer) return buildClientMessage(run, answer.message);
    return buildClientMessage(run, { id: `${run.id}-answer-${index}`, parts: [{ type: "data", data: answer.value }] });
  });
}

/** Returns the status message of a paused task: a text part and a data part for each open question. */
export function buildInputRequiredMessage(run: Run, view: RunView): Message | undefined {
  const questions = getOpenQuestions(view);
  const parts = questions.flatMap(toQuestionParts);
  if (questions.length > 1) {
    parts.push({ type: "text", text: MULTIPLE_QUESTIONS_HINT });
    return buildAgentMessage(run, `questions-${view.exchanges.length}`, parts);
  }
  // A single question has the same `messageId` here as in the history.
  const index = view.exchanges.findLastIndex((event) => event.type === "asked" && event.question === questions[0]);
  return index === -1 ? undefined : buildAgentMessage(run, `question-${index}`, parts);
}

/**
 * Returns the open question that `prompt` selects with QUESTION_ID_KEY, or else the first open question. `answer` is
 * `prompt` without that key.
 */
export function matchAnswerToQuestion(view: RunView, prompt: Prompt): { question?: Question; answer: Prompt } {
  const questions = getOpenQuestions(view);
  const partIndex = prompt.parts.findIndex(
    (part) => part.type === "data" && isPlainObject(part.data) && QUESTION_ID_KEY in part.data,
  );
  if (partIndex === -1) return { question: questions[0], answer: prompt };
  const part = prompt.parts[partIndex] as DataPart;
  const { [QUESTION_ID_KEY]: questionId, ...data } = part.data as JsonObject;
  const question = questions.find(({ id }) => id === questionId);
  if (!question) {
    const description = `${QUESTION_ID_KEY} ${toSingleLine(JSON.stringify(questionId))} is not the id of an open question`;
    throw new InvalidParamsError({ field: `message.parts[${partIndex}].data`, description });
  }
  const replacementParts = Object.keys(data).length > 0 ? [{ ...part, data }] : [];
  return { question, answer: replaceParts(prompt, prompt.parts.toSpliced(partIndex, 1, ...replacementParts)) };
}
