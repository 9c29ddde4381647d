import { useResource } from "../api/resource";
import { ACCESS_NAMES, accessesOf, revoke, type Access } from "../sandboxes/access";
import type { Row } from "../sandboxes/feed";
import { Button } from "../ui/Button";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { Time } from "../ui/Text";

const COLUMNS: Column<Access>[] = [
  { name: "Member", cell: (access) => access.member },
  { name: "Kind", cell: (access) => ACCESS_NAMES[access.kind] },
  { name: "Opened", cell: (access) => <Time at={access.created_at} /> },
  { name: "Ends", cell: (access) => <Time at={access.expires_at} /> },
  {
    name: "",
    width: "90px",
    cell: (access) =>
      access.may_revoke && (
        <Button kind="quiet" onClick={() => revoke(access)}>
          Revoke
        </Button>
      ),
  },
];

export const Accesses = ({ row }: { row: Row }) => (
  <Loaded from={useResource<Access[]>(accessesOf(row.id), 3)}>
    {(accesses) => (
      <Table
        label="Access"
        columns={COLUMNS}
        rows={accesses}
        id={(access) => access.id}
        empty={
          <Empty icon="key" title="Nobody has it open">
            <p>
              Inspect, Web Write and Desktop IDE each give access for a limited time. It shows here, where it
              can be revoked.
            </p>
          </Empty>
        }
      />
    )}
  </Loaded>
);
