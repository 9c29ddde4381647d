import { call } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { navigate } from "../lib/router";
import { Button, Link } from "../ui/Button";
import { Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Choice, Field } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { Badge, Time } from "../ui/Text";
import type { SessionInfo } from "./session";

interface Agent {
  name: string;
  kind: string;
  active: number | null;
}

const COLUMNS: Column<SessionInfo>[] = [
  { name: "Status", width: "116px", cell: (session) => <Badge>{session.status}</Badge> },
  {
    name: "Name",
    cell: (session) => (
      <Link class="name" to={`/sessions/${session.id}`}>
        {session.name}
      </Link>
    ),
  },
  { name: "Agent", cell: (session) => session.agent },
  { name: "Environment", cell: (session) => session.provider },
  { name: "Owner", isMinor: true, cell: (session) => session.owner },
  { name: "Turns", width: "80px", isMinor: true, cell: (session) => session.turns },
  { name: "Last active", width: "120px", cell: (session) => <Time at={session.last_active_at} /> },
];

async function start(field: Fields) {
  const { id } = await call<SessionInfo>("POST", "/v1/sessions", {
    agent: field("agent"),
    name: field("name") || null,
    sandbox: { profile: field("profile") || null },
  });
  navigate(`/sessions/${id}`);
}

function NewSession() {
  const agents =
    useResource<Agent[]>("/v1/agents").data?.filter((agent) => agent.kind !== "managed" || agent.active) ??
    [];
  const profiles = useResource<{ name: string }[]>("/v1/profiles").data ?? [];
  return (
    <Dialog title="New session" action="Start" onSubmit={start}>
      <Field label="Name" name="name" placeholder="Optional" />
      <Choice label="Agent" name="agent" of={agents.map((agent) => agent.name)} />
      <Choice
        label="Profile"
        name="profile"
        of={[["", "The default"], ...profiles.map((profile) => profile.name)]}
      />
    </Dialog>
  );
}

export function Sessions() {
  return (
    <Page
      title="Sessions"
      about="Conversations with agents. Each outlives the sandbox that it works in."
      actions={
        can("sandbox.use") && (
          <Button kind="primary" icon="plus" onClick={() => openDialog(<NewSession />)}>
            New session
          </Button>
        )
      }
    >
      <Loaded from={useResource<SessionInfo[]>("/v1/sessions", 3)}>
        {(sessions) => (
          <Table
            label="Sessions"
            columns={COLUMNS}
            rows={sessions.toReversed()}
            id={(session) => session.id}
            onOpen={(session) => navigate(`/sessions/${session.id}`)}
            empty={
              <Empty icon="chat" title="No sessions yet">
                <p>A session gets its sandbox with its first message.</p>
              </Empty>
            }
          />
        )}
      </Loaded>
    </Page>
  );
}
