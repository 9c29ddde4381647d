import { at, call } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { capital } from "../lib/format";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, showOnce } from "../ui/Dialog";
import { Choice, Field, type Option } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Time } from "../ui/Text";
import { Teams } from "./Teams";

interface Member {
  name: string;
  role: string;
  runs_server: boolean;
  teams: string[];
  has_joined: boolean;
  created_at: string;
}

const ROLES: Option[] = [
  ["viewer", "Viewer: sees the lists"],
  ["member", "Member: also works in sandboxes of their own"],
  ["operator", "Operator: also manages all sandboxes and settings"],
  ["admin", "Admin: also opens any sandbox, and manages members"],
];

async function invite(member: string, role?: string) {
  const { token } = await call<{ token: string }>("POST", "/v1/invitations", { member, role });
  showOnce(
    `Invitation for ${member}`,
    "Send them this link, which works once, within a week.",
    `${location.origin}/join#${token}`,
  );
}

const Invite = () => (
  <Dialog
    title="Invite a member"
    action="Invite"
    onSubmit={(field) => invite(field("name").trim(), field("role"))}
  >
    <Field label="Name" name="name" required />
    <Choice label="Role" name="role" of={ROLES} initial="member" />
  </Dialog>
);

const ChangeRole = ({ member }: { member: Member }) => (
  <Dialog
    title={`Role of ${member.name}`}
    action="Save"
    onSubmit={(field) => call("PATCH", at`/v1/members/${member.name}`, { role: field("role") })}
  >
    <Choice label="Role" name="role" of={ROLES} initial={member.role} hint="Their keys follow at once." />
  </Dialog>
);

const actions = (member: Member) =>
  can("member.manage") && (
    <>
      <Button kind="quiet" onClick={() => openDialog(<ChangeRole member={member} />)}>
        Change role
      </Button>
      <Button kind="quiet" onClick={() => invite(member.name)}>
        New link
      </Button>
      <ConfirmButton
        subject={member.name}
        effect="Their keys and secrets go. Their sandboxes are hibernated and kept."
        run={() => call("DELETE", at`/v1/members/${member.name}`)}
      >
        Remove
      </ConfirmButton>
    </>
  );

const COLUMNS: Column<Member>[] = [
  {
    name: "Name",
    cell: (member) => (
      <Stack under={member.has_joined ? "" : "Has not joined yet"}>
        <span class="name">{member.name}</span>
      </Stack>
    ),
  },
  {
    name: "Role",
    cell: (member) => (
      <Stack under={member.runs_server ? "Runs the server" : ""}>{capital(member.role)}</Stack>
    ),
  },
  { name: "Teams", isMinor: true, cell: (member) => member.teams.join(", ") },
  { name: "Added", isMinor: true, cell: (member) => <Time at={member.created_at} /> },
  { name: "", width: "260px", cell: actions },
];

export const Members = () => (
  <Page
    title="Members"
    about="Who is in this workspace."
    actions={
      can("member.manage") && (
        <Button kind="primary" icon="plus" onClick={() => openDialog(<Invite />)}>
          Invite a member
        </Button>
      )
    }
  >
    <Loaded from={useResource<Member[]>("/v1/members")}>
      {(members) => (
        <>
          <Table label="Members" columns={COLUMNS} rows={members} id={(member) => member.name} />
          <Teams members={members.map((member) => member.name)} />
        </>
      )}
    </Loaded>
  </Page>
);
