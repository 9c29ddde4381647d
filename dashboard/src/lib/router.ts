import { useEffect } from "preact/hooks";
import { Store, useStore } from "./store";

export const BASE = "/ui";

const address = new Store(new URL(location.href));
let hasUnsavedWork = false;

const mayLeave = (to: URL) =>
  !hasUnsavedWork ||
  to.pathname === address.value.pathname ||
  confirm("Leave, and lose your unsaved changes?");

addEventListener("popstate", () => {
  const to = new URL(location.href);
  if (mayLeave(to)) address.set(to);
  else history.pushState(null, "", address.value);
});
addEventListener("beforeunload", (event) => {
  if (hasUnsavedWork) event.preventDefault();
});

export function useLeaveGuard(isUnsaved: boolean) {
  useEffect(() => {
    hasUnsavedWork = isUnsaved;
    return () => void (hasUnsavedWork = false);
  }, [isUnsaved]);
}

/** False if the user chose to stay. */
export function navigate(path: string, replace = false) {
  const to = new URL(BASE + path, location.href);
  if (!mayLeave(to)) return false;
  history[replace ? "replaceState" : "pushState"](null, "", to);
  address.set(to);
  return true;
}

export const useSegments = () => useStore(address).pathname.slice(BASE.length).split("/").filter(Boolean);

/** The query, and a function that changes some of it. An empty value removes its parameter. */
export function useQuery(): [URLSearchParams, (changes: Record<string, string>) => void] {
  return [useStore(address).searchParams, changeQuery];
}

function changeQuery(changes: Record<string, string>) {
  const to = new URL(address.value);
  for (const [name, value] of Object.entries(changes)) {
    if (value) to.searchParams.set(name, value);
    else to.searchParams.delete(name);
  }
  navigate(to.pathname.slice(BASE.length) + to.search, true);
}
