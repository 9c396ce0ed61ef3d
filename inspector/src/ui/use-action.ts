import { type MouseEvent, useState } from "react";

export interface ActionState {
  readonly isPending: boolean;
  /** The error message of the last action, if it failed. */
  readonly errorMessage: string | undefined;
  readonly runAction: (action: () => unknown) => Promise<void>;
  /** The handler ignores the second click of a double click, which may hit a button that replaced the intended one. */
  readonly createClickHandler: (action: () => unknown) => (event: MouseEvent) => void;
}

/** Tracks the pending and error state of an asynchronous action that a button or form starts. */
export function useAction(): ActionState {
  const [isPending, setIsPending] = useState(false);
  const [errorMessage, setErrorMessage] = useState<string>();

  async function runAction(action: () => unknown): Promise<void> {
    setIsPending(true);
    setErrorMessage(undefined);
    try {
      await action();
    } catch (error) {
      setErrorMessage((error as Error).message);
    } finally {
      setIsPending(false);
    }
  }

  function createClickHandler(action: () => unknown): (event: MouseEvent) => void {
    return ({ detail: clickCount }) => {
      if (clickCount <= 1) void runAction(action);
    };
  }

  return { isPending, errorMessage, runAction, createClickHandler };
}
