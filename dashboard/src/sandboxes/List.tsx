import { useMemo } from "preact/hooks";
import { can, me } from "../api/identity";
import { capital, count } from "../lib/format";
import { navigate, useQuery } from "../lib/router";
import { Button, Link } from "../ui/Button";
import { openDialog } from "../ui/Dialog";
import { Picker, Search, type Option } from "../ui/Fields";
import { Empty, Loaded, Problem } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge, Copyable, Time } from "../ui/Text";
import { Actions } from "./Actions";
import { Cleanup } from "./Cleanup";
import { isoTime, restartFeed, STATUSES, useRows, type Row } from "./feed";
import { Frame } from "./Frame";
import { conversationOf, filtered, isInactive, nextSort, sorted, sortOf } from "./view";

function usedBy(row: Row) {
  const [conversation, initiative] = [conversationOf(row), row.used_by?.initiative];
  if (!conversation) return initiative;
  return (
    <Stack under={initiative}>
      {row.session ? <Link to={`/sessions/${row.session}`}>{conversation}</Link> : conversation}
    </Stack>
  );
}

const COLUMNS: Column<Row>[] = [
  { name: "Status", sortKey: "status", width: "116px", cell: (row) => <Badge>{row.status}</Badge> },
  {
    name: "Name",
    sortKey: "name",
    cell: (row) => (
      <Stack under={me().is_server ? row.owner : ""}>
        <Link class="name" title={row.name} to={`/sandboxes/${row.id}`}>
          {row.name}
        </Link>
      </Stack>
    ),
  },
  { name: "Profile", sortKey: "profile", width: "84px", isMinor: true, cell: (row) => row.profile },
  { name: "Provider", sortKey: "provider", width: "80px", isMinor: true, cell: (row) => row.provider },
  { name: "Used by", sortKey: "used-by", isMinor: true, cell: usedBy },
  { name: "Branch", sortKey: "branch", isMinor: true, cell: (row) => row.branch },
  {
    name: "Last active",
    sortKey: "last-active",
    width: "98px",
    cell: (row) => <Time at={isoTime(row.last_active_at)} />,
  },
  { name: "", width: "var(--actions-width)", cell: (row) => <Actions row={row} isInRow /> },
];

const STATUS_OPTIONS: Option[] = [
  ["", "All statuses"],
  ...[...STATUSES, "inactive"].map((each): Option => [each, capital(each)]),
];

export function List() {
  const feed = useRows();
  const [query, change] = useQuery();
  const all = feed.data ?? [];
  const sort = sortOf(query);
  const rows = useMemo(() => sorted(filtered(all, query), sort), [all, query]);
  const inactive = rows.filter((row) => isInactive(row) && row.may_manage);
  const profile = query.get("profile") ?? "";
  const profiles = [...new Set([profile, ...all.map((row) => row.profile)])].filter(Boolean).sort();

  const empty = all.length ? (
    <Empty icon="box" title="No sandbox matches">
      <Button onClick={() => change({ status: "", profile: "", q: "" })}>Clear the filters</Button>
    </Empty>
  ) : (
    <Empty icon="box" title="No sandboxes yet">
      <p>Each one appears here as soon as an agent, a script or you start it.</p>
      {can("sandbox.use") && <Copyable>{`crannog ${me().is_server ? "--cloud " : ""}create`}</Copyable>}
    </Empty>
  );

  return (
    <Frame tab="Sandboxes">
      <div class="row">
        <Search label="Search" value={query.get("q") ?? ""} onChange={(q) => change({ q })} />
        <Picker
          label="Filter by status"
          value={query.get("status") ?? ""}
          of={STATUS_OPTIONS}
          onChange={(status) => change({ status })}
        />
        <Picker
          label="Filter by profile"
          value={profile}
          of={[["", "All profiles"], ...profiles]}
          onChange={(profile) => change({ profile })}
        />
        {feed.data && (
          <small role="status">
            {rows.length < all.length && `${rows.length.toLocaleString("en")} of `}
            {count(all.length, "sandbox", "sandboxes")}
          </small>
        )}
        <div class="row push">
          <Button icon="refresh" onClick={restartFeed}>
            Refresh
          </Button>
          {can("sandbox.use", "sandbox.manage") && (
            <Button
              icon="trash"
              disabled={!inactive.length}
              onClick={() => openDialog(<Cleanup rows={inactive} profile={profile} />)}
            >{`Destroy inactive (${inactive.length})`}</Button>
          )}
        </div>
      </div>
      {feed.data && !!feed.error?.status && <Problem error={feed.error} />}
      <Loaded from={feed} retry={restartFeed}>
        {() => (
          <Table
            label="Sandboxes"
            columns={COLUMNS}
            rows={rows}
            id={(row) => row.id}
            empty={empty}
            sort={sort}
            onSort={(key) => change({ sort: nextSort(sort, key) })}
            onOpen={(row) => navigate(`/sandboxes/${row.id}`)}
          />
        )}
      </Loaded>
    </Frame>
  );
}
