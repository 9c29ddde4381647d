import { asApiError, request, type ApiError } from "./client";

export async function* chunks(response: Response) {
  const reader = response.body!.getReader();
  for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
}

/** The lines of JSON, in the batches in which they arrive. */
export async function* jsonLines<T>(path: string, signal: AbortSignal): AsyncGenerator<T[]> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunks(await request("GET", path, { signal }))) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop()!;
    const batch = lines.filter((line) => line.trim()).map((line) => JSON.parse(line));
    if (batch.length) yield batch;
  }
}

/**
 * Runs `read` again whenever it breaks, until it returns, is refused, or the returned function is called.
 * A hidden tab lets go, since a browser has only six connections to a server for all its tabs.
 */
export function keepReading(
  read: (signal: AbortSignal) => Promise<void>,
  onError: (error: ApiError) => void,
) {
  let attempt = new AbortController();
  let timer = 0;

  function restart() {
    attempt.abort();
    clearTimeout(timer);
    if (document.hidden) return;
    const { signal } = (attempt = new AbortController());
    read(signal).then(
      () => signal.aborted || stop(),
      (thrown) => {
        if (signal.aborted) return;
        const error = asApiError(thrown);
        onError(error);
        if (isRefusal(error)) stop();
        else timer = setTimeout(restart, 1000);
      },
    );
  }

  function stop() {
    attempt.abort();
    clearTimeout(timer);
    document.removeEventListener("visibilitychange", restart);
  }

  document.addEventListener("visibilitychange", restart);
  restart();
  return stop;
}

export const isRefusal = (error: ApiError) =>
  error.status >= 400 && error.status < 500 && error.status !== 429;
