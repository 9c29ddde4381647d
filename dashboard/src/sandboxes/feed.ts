import { useLayoutEffect } from "preact/hooks";
import { ApiError, isConnected } from "../api/client";
import type { Resource } from "../api/resource";
import { jsonLines, keepReading } from "../api/streams";
import { setClock } from "../lib/clock";
import { Store, useStore } from "../lib/store";

export const STATUSES = ["running", "creating", "paused", "failed", "destroyed"] as const;

/** Times are Unix seconds. */
export interface Row {
  id: string;
  name: string;
  status: (typeof STATUSES)[number];
  profile: string;
  provider: string;
  owner: string;
  created_at: number;
  last_active_at: number;
  kept?: "memory" | "disk";
  processes_kept?: boolean;
  processes_lost?: string;
  used_by?: Record<string, string>;
  branch?: string;
  session?: string;
  failure?: string;
  may_manage?: boolean;
  may_open?: boolean;
}

interface Update {
  now: number;
  rows: Row[];
  gone: string[];
}

const SILENCE_LIMIT = 40_000; // The server speaks every 15 seconds.

const feed = new Store<Resource<Row[]>>({});
let readers = 0;
let stop = () => {};

async function read(signal: AbortSignal) {
  const rows = new Map<string, Row>();
  const silence = new AbortController();
  const patience = () => setTimeout(() => silence.abort(), SILENCE_LIMIT);
  let timer = patience();
  let isFirst = true;
  for await (const updates of jsonLines<Update>(
    "/v1/sandbox-feed",
    AbortSignal.any([signal, silence.signal]),
  )) {
    clearTimeout(timer);
    timer = patience();
    for (const update of updates) {
      setClock(update.now);
      for (const row of update.rows) rows.set(row.id, row);
      for (const id of update.gone) rows.delete(id);
    }
    if (isFirst || updates.some((each) => each.rows.length || each.gone.length))
      feed.set({ data: [...rows.values()] });
    isFirst = false;
  }
  throw new ApiError("ended", "The list has stopped updating.");
}

export function restartFeed() {
  stop();
  stop = keepReading(read, (error) => {
    if (!error.status) isConnected.set(false);
    feed.set({ data: feed.value.data, error });
  });
}

/** All the sandboxes, kept current for as long as anything shows them. */
export function useRows() {
  useLayoutEffect(() => {
    if (!readers++) restartFeed();
    // The delay carries the connection over from one page to the next.
    return () =>
      void setTimeout(() => {
        if (--readers) return;
        stop();
        feed.set({});
      }, 2000);
  }, []);
  return useStore(feed);
}

export const isoTime = (seconds: number) => new Date(seconds * 1000).toISOString();
