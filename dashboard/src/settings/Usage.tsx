import { can, me } from "../api/identity";
import { refresh, useResource } from "../api/resource";
import { bytes, duration, percent } from "../lib/format";
import { Button, Link } from "../ui/Button";
import { openDialog } from "../ui/Dialog";
import { Page, Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { EditQuota, type Workspace } from "./Quota";

interface Spent {
  size: string;
  running_seconds: number;
  cost: number | null;
}
interface OfSize extends Spent {
  sandboxes: number;
}
interface OfSandbox extends Spent {
  id: string;
  name: string;
  live: { cpu_percent: number; memory_bytes: number; disk_bytes: number };
}

const SPENT: Column<Spent>[] = [
  { name: "Running time", cell: (each) => duration(each.running_seconds) },
  { name: "Cost", cell: (each) => each.cost?.toFixed(2) },
];
const BY_SIZE: Column<OfSize>[] = [
  { name: "Size", cell: (each) => each.size },
  { name: "Sandboxes", cell: (each) => each.sandboxes },
  ...SPENT,
];
const BY_SANDBOX: Column<OfSandbox>[] = [
  {
    name: "Name",
    width: "25%",
    cell: (each) => (
      <Link class="name" to={`/sandboxes/${each.id}`}>
        {each.name}
      </Link>
    ),
  },
  { name: "CPU", isMinor: true, cell: (each) => percent(each.live.cpu_percent) },
  { name: "Memory", cell: (each) => bytes(each.live.memory_bytes) },
  { name: "Disk", isMinor: true, cell: (each) => bytes(each.live.disk_bytes) },
  ...SPENT,
];

function Allowance({
  name,
  used,
  limit,
  format,
}: {
  name: string;
  used: number | null;
  limit: number | null;
  format: (value: number) => string;
}) {
  return (
    <div class="card padded chart tile">
      <small>{name}</small>
      <p>
        <strong>{format(used ?? 0)}</strong>{" "}
        <small>{limit === null ? "with no quota" : `of ${format(limit)}`}</small>
      </p>
      {limit !== null && <progress aria-label={name} value={used ?? 0} max={limit} />}
    </div>
  );
}

export function Usage() {
  const workspace = useResource<Workspace[]>(
    me().is_server && can("sandbox.read", "sandbox.use") && "/v1/workspaces",
  ).data?.find((each) => each.name === me().workspace);
  const actions = (
    <>
      {workspace && can("server.manage") && (
        <Button onClick={() => openDialog(<EditQuota workspace={workspace} />)}>Set the quota</Button>
      )}
      <Button icon="refresh" onClick={refresh}>
        Refresh
      </Button>
    </>
  );
  return (
    <Page title="Usage" about="What sandboxes have used, and use now." actions={actions}>
      {workspace && (
        <div class="charts">
          <Allowance
            name="Sandboxes"
            used={workspace.used.sandboxes}
            limit={workspace.quota.sandboxes}
            format={String}
          />
          <Allowance
            name="Memory allotted"
            used={workspace.used.memory}
            limit={workspace.quota.memory}
            format={bytes}
          />
          <Allowance
            name="Disk allotted"
            used={workspace.used.disk}
            limit={workspace.quota.disk}
            format={bytes}
          />
        </div>
      )}
      <Loaded from={useResource<{ sizes: OfSize[]; sandboxes: OfSandbox[] }>("/v1/usage")}>
        {({ sizes, sandboxes }) => (
          <>
            <Section title="All time, by size">
              <Table
                label="Usage by size"
                columns={BY_SIZE}
                rows={sizes}
                id={(each) => each.size}
                empty={<Empty icon="chart" title="Nothing has run yet" />}
              />
            </Section>
            {sandboxes.length > 0 && (
              <Section title="Sandboxes that exist now">
                <Table
                  label="Usage by sandbox"
                  columns={BY_SANDBOX}
                  rows={sandboxes.toSorted((a, b) => b.running_seconds - a.running_seconds)}
                  id={(each) => each.id}
                />
              </Section>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
