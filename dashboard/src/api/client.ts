import { Store } from "../lib/store";

export class ApiError extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly hint = "",
    readonly status = 0,
  ) {
    super(message);
  }
}

export const asApiError = (error: unknown) =>
  error instanceof ApiError
    ? error
    : new ApiError("page", error instanceof Error ? error.message : String(error));

export const SESSION_PATH = "/v1/browser-session";

export const isConnected = new Store(true);
export const isSignedOut = new Store(false);

/** The cookie opens nothing without this, which a page on another port of the same host cannot read. */
export const PROOF_KEY = "crannog-proof";
export const proof = () => localStorage.getItem(PROOF_KEY) ?? "none";

/** A path whose values are escaped. */
export const at = (parts: TemplateStringsArray, ...values: (string | number)[]) =>
  String.raw(parts, ...values.map(encodeURIComponent));

export const query = (values: Record<string, string | undefined>) =>
  `?${new URLSearchParams(Object.entries(values).filter((pair): pair is [string, string] => !!pair[1]))}`;

export async function request(method: string, path: string, options: RequestInit = {}) {
  let response: Response;
  try {
    response = await fetch(path, {
      ...options,
      method,
      cache: "no-store",
      headers: { "crannog-csrf": proof(), ...options.headers },
    });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    isConnected.set(false);
    throw new ApiError("unreachable", "Crannog cannot be reached.", "Check that it is running.");
  }
  isConnected.set(true);
  if (response.ok) return response;
  if (response.status === 401 && path !== SESSION_PATH) isSignedOut.set(true);
  const body = await response.json().catch(() => ({}));
  throw new ApiError(
    body.code ?? "http",
    body.message ?? `The server answered ${response.status}.`,
    body.hint,
    response.status,
  );
}

export async function call<T = void>(method: string, path: string, body?: unknown): Promise<T> {
  const response = await request(method, path, {
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  });
  return (response.status === 204 ? undefined : response.json()) as T;
}

/** Reads every page of a list. */
export async function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  const response = await request("GET", path, { signal });
  const page = await response.json();
  const next = response.headers.get("link")?.match(/^<(\/v1\/[^>]+)>; rel="next"/)?.[1];
  return next ? page.concat(await get(next, signal)) : page;
}
