import { useEffect, useMemo, useState } from "react";
import { type ApiError, fetchApi } from "./client.ts";
import { startPolling } from "./poll.ts";

/** Both fields are absent during the first load. Both are set if a refresh failed. */
export interface Resource<T> {
  readonly data?: T;
  readonly error?: ApiError;
}

interface FetchResult {
  readonly path?: string;
  readonly responseText?: string;
  readonly error?: ApiError;
}

const RETRY_DELAY_MS = 2000;

/**
 * Fetches JSON from `path`, and refetches it every `refreshIntervalMs` if given. `data` keeps its identity while the
 * response text is unchanged.
 */
export function useResource<T>(path: string | undefined, refreshIntervalMs?: number): Resource<T> {
  const [result, setResult] = useState<FetchResult>({});

  useEffect(() => {
    if (path === undefined) return;
    return startPolling(async (signal) => {
      try {
        const response = await fetchApi(path, { signal });
        setResult({ path, responseText: await response.text() });
        return refreshIntervalMs === undefined;
      } catch (error) {
        if (!signal.aborted) {
          setResult((previous) => ({ ...(previous.path === path && previous), path, error: error as ApiError }));
        }
        return false;
      }
    }, refreshIntervalMs ?? RETRY_DELAY_MS);
  }, [path, refreshIntervalMs]);

  const { responseText, error } = result.path === path ? result : {};
  const data = useMemo(
    () => (responseText === undefined ? undefined : (JSON.parse(responseText) as T)),
    [responseText],
  );
  return { data, error };
}
