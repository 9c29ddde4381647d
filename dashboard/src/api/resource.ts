import { useEffect, useState } from "preact/hooks";
import { Store, useStore } from "../lib/store";
import { asApiError, get, type ApiError } from "./client";
import { isRefusal } from "./streams";

export interface Resource<T> {
  data?: T;
  error?: ApiError;
}

const revision = new Store(0);

/** Has all that is on the page read again. */
export const refresh = () => revision.set(revision.value + 1);

export const useRevision = () => useStore(revision);

/** What is at `path`, read again after every change that the user makes, and each `seconds`. */
export function useResource<T>(path: string | false | undefined, seconds = 0): Resource<T> {
  const [state, setState] = useState<Resource<T> & { path?: string }>({});
  useEffect(() => {
    if (!path) return;
    const reading = new AbortController();
    let timer = 0;
    const later = (delay: number) => {
      if (delay) timer = setTimeout(() => (document.hidden ? later(delay) : read()), delay * 1000);
    };
    const read = () =>
      get<T>(path, reading.signal).then(
        (data) => {
          if (reading.signal.aborted) return;
          setState({ path, data });
          later(seconds);
        },
        (thrown) => {
          if (reading.signal.aborted) return;
          const error = asApiError(thrown);
          setState((old) => ({
            path,
            error,
            data: old.path === path && !isRefusal(error) ? old.data : undefined,
          }));
          if (!isRefusal(error)) later(seconds || 3);
        },
      );
    read();
    return () => {
      reading.abort();
      clearTimeout(timer);
    };
  }, [path, seconds, useRevision()]);
  return state.path === path ? state : {};
}
