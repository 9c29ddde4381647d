import { query } from "../api/client";
import { refresh, useResource } from "../api/resource";
import { useQuery } from "../lib/router";
import { Button } from "../ui/Button";
import { Search } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge, moment } from "../ui/Text";

interface Entry {
  id: number;
  at: string;
  member: string;
  address: string;
  action: string;
  target: string;
  detail: string;
  outcome: string;
}

const PAGE = 200;
const FILTERS = ["member", "action", "target"];

const COLUMNS: Column<Entry>[] = [
  { name: "When", width: "200px", cell: (entry) => moment(entry.at) },
  { name: "Member", width: "130px", cell: (entry) => <Stack under={entry.address}>{entry.member}</Stack> },
  { name: "Action", cell: (entry) => entry.action },
  { name: "Target", cell: (entry) => entry.target },
  { name: "Detail", width: "26%", isMinor: true, cell: (entry) => entry.detail },
  {
    name: "Outcome",
    width: "150px",
    cell: ({ outcome }) =>
      outcome === "ok" ? (
        <Badge tone="good">done</Badge>
      ) : (
        <Badge tone="bad">{outcome.replaceAll("_", " ")}</Badge>
      ),
  },
];

export function Audit() {
  const [parameters, change] = useQuery();
  const wanted = Object.fromEntries(
    [...FILTERS, "before"].map((name) => [name, parameters.get(name)?.trim()]),
  );
  const entries = useResource<Entry[]>(`/v1/audit${query({ ...wanted, limit: String(PAGE) })}`);
  const last = entries.data?.[PAGE - 1];
  return (
    <Page title="Audit log" about="Who did what, newest first.">
      <div class="row">
        {FILTERS.map((name) => (
          <Search
            label={`Exact ${name}`}
            value={parameters.get(name) ?? ""}
            onChange={(value) => change({ [name]: value, before: "" })}
          />
        ))}
        <div class="row push">
          <Button disabled={!wanted.before} onClick={() => change({ before: "" })}>
            Newest
          </Button>
          <Button disabled={!last} onClick={() => change({ before: String(last?.id) })}>
            Older
          </Button>
          <Button icon="refresh" onClick={refresh}>
            Refresh
          </Button>
        </div>
      </div>
      <Loaded from={entries}>
        {(all) => (
          <Table
            label="Audit log"
            columns={COLUMNS}
            rows={all}
            id={(entry) => entry.id}
            empty={<Empty icon="list" title="No entry matches" />}
          />
        )}
      </Loaded>
    </Page>
  );
}
