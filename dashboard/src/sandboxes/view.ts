/** The list's filters and order, as the address has them. */
import type { Sort } from "../ui/Table";
import { STATUSES, type Row } from "./feed";

export const isInactive = (row: Row) => row.status !== "running" && row.status !== "creating";

export const conversationOf = (row: Row) => row.used_by?.conversation ?? row.session;

const SORT_KEYS = new Map<string, (row: Row) => string | number | undefined>([
  ["status", (row) => STATUSES.indexOf(row.status)],
  ["name", (row) => row.name],
  ["profile", (row) => row.profile],
  ["provider", (row) => row.provider],
  ["used-by", (row) => conversationOf(row) ?? row.used_by?.initiative],
  ["branch", (row) => row.branch],
  ["last-active", (row) => row.last_active_at],
]);

const { compare } = new Intl.Collator(undefined, { numeric: true });

/** By status, unless asked otherwise: rows that moved at each use would slip from under the pointer. */
export function sortOf(query: URLSearchParams): Sort {
  const text = query.get("sort") ?? "";
  const key = text.replace(/^-/, "");
  return SORT_KEYS.has(key) ? { key, isDescending: key !== text } : { key: "status", isDescending: false };
}

export function nextSort({ key, isDescending }: Sort, chosen: string) {
  return (chosen === key ? !isDescending : chosen === "last-active") ? `-${chosen}` : chosen;
}

export function filtered(rows: Row[], query: URLSearchParams) {
  const [status, profile, text] = [
    query.get("status"),
    query.get("profile"),
    query.get("q")?.trim().toLowerCase(),
  ];
  const mentions = (row: Row, wanted: string) =>
    [row.name, row.id, row.owner, row.branch, row.session, ...Object.values(row.used_by ?? {})].some((each) =>
      each?.toLowerCase().includes(wanted),
    );
  return rows.filter(
    (row) =>
      (!status || row.status === status || (status === "inactive" && isInactive(row))) &&
      (!profile || row.profile === profile) &&
      (!text || mentions(row, text)),
  );
}

/** Rows with no value come last either way, and the newest first among equals. */
export function sorted(rows: Row[], { key, isDescending }: Sort) {
  const valueOf = SORT_KEYS.get(key)!;
  return rows.toSorted((one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    if (a === b) return other.created_at - one.created_at || compare(one.name, other.name);
    if (a === undefined || b === undefined) return a === undefined ? 1 : -1;
    return (typeof a === "number" ? a - Number(b) : compare(a, String(b))) * (isDescending ? -1 : 1);
  });
}
