import { at, call } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { percent } from "../lib/format";
import { Button, Link } from "../ui/Button";
import { Empty, Loaded, Notice } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { toast } from "../ui/Toasts";
import { Frame } from "./Frame";

interface Pool {
  profile: string;
  floor: number;
  ceiling: number;
  ready: number;
  starting: number;
  hits: number;
  misses: number;
  hit_rate: number | null;
  latency_p50: number | null;
  failure: string | null;
}

async function clear({ profile }: Pool) {
  await call("POST", at`/v1/pools/${profile}/clear`);
  toast(`Cleared the pool of ${profile}, and filled it afresh.`);
}

const COLUMNS: Column<Pool>[] = [
  { name: "Profile", cell: (pool) => <span class="name">{pool.profile}</span> },
  { name: "Ready", cell: (pool) => pool.ready },
  { name: "Creating", cell: (pool) => pool.starting },
  { name: "Floor", cell: (pool) => pool.floor },
  { name: "Ceiling", cell: (pool) => pool.ceiling },
  {
    name: "Hit rate",
    cell: (pool) =>
      pool.hit_rate === null ? null : (
        <Stack under={`${pool.hits} of ${pool.hits + pool.misses}`}>{percent(pool.hit_rate * 100)}</Stack>
      ),
  },
  {
    name: "Median create",
    isMinor: true,
    cell: (pool) => (pool.latency_p50 === null ? null : `${(pool.latency_p50 * 1000).toFixed(1)} ms`),
  },
  {
    name: "",
    width: "90px",
    cell: (pool) =>
      can("profile.manage") && (
        <Button kind="quiet" onClick={() => clear(pool)}>
          Clear
        </Button>
      ),
  },
];

export function Pools() {
  const empty = (
    <Empty icon="layers" title="No warm pools">
      <p>A pool keeps sandboxes of one profile ready, so that nobody waits for its setup.</p>
      {can("profile.manage") && <Link to="/profiles">Set a floor on a profile</Link>}
    </Empty>
  );
  return (
    <Frame tab="Warm pools">
      <Loaded from={useResource<Pool[]>("/v1/pools", 1)}>
        {(pools) => (
          <>
            {pools.map(
              (pool) =>
                pool.failure && (
                  <Notice tone="bad">
                    The pool of {pool.profile} cannot fill. {pool.failure}
                  </Notice>
                ),
            )}
            <Table
              label="Warm pools"
              columns={COLUMNS}
              rows={pools}
              id={(pool) => pool.profile}
              empty={empty}
            />
            {pools.length > 0 && (
              <small>
                Clear replaces a pool's ready sandboxes from a fresh setup. Those in use are untouched.
              </small>
            )}
          </>
        )}
      </Loaded>
    </Frame>
  );
}
