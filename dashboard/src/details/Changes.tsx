import { useState } from "preact/hooks";
import { at } from "../api/client";
import { refresh, useResource } from "../api/resource";
import type { Row } from "../sandboxes/feed";
import { Button } from "../ui/Button";
import { Search } from "../ui/Fields";
import { Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { Badge } from "../ui/Text";

interface Change {
  kind: string;
  path: string;
}

const COLUMNS: Column<Change>[] = [
  { name: "Change", width: "130px", cell: (change) => <Badge>{change.kind}</Badge> },
  { name: "Path", cell: (change) => <code title={change.path}>{change.path}</code> },
];

export function Changes({ row }: { row: Row }) {
  const [text, setText] = useState("");
  const isWanted = ({ path }: Change) =>
    path.includes(text) && (text.includes(".git") || !path.includes("/.git/"));
  return (
    <Section
      title="Changed files"
      about="How its files differ from those it started with. Filter by .git to see inside Git's own folders."
      actions={
        <>
          <Search label="Filter by path" value={text} onChange={setText} />
          <Button icon="refresh" onClick={refresh}>
            Refresh
          </Button>
        </>
      }
    >
      <Loaded from={useResource<Change[]>(at`/v1/sandboxes/${row.id}/diff`)}>
        {(changes) => (
          <Table
            label="Changed files"
            columns={COLUMNS}
            rows={changes.filter(isWanted)}
            id={(change) => change.kind + change.path}
            empty={<Empty icon="file" title={changes.length ? "No path matches" : "Nothing has changed"} />}
          />
        )}
      </Loaded>
    </Section>
  );
}
