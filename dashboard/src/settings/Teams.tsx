import { at, call } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { words } from "../lib/format";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Checks, Field } from "../ui/Fields";
import { Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";

interface Team {
  name: string;
  members: string[];
}

function Edit({ team, members }: { team?: Team; members: string[] }) {
  function save(field: Fields) {
    const add = words(field("members"));
    return call(team ? "PATCH" : "PUT", at`/v1/teams/${team?.name ?? field("name").trim()}`, {
      add,
      remove: team?.members.filter((name) => !add.includes(name)),
    });
  }
  return (
    <Dialog title={team ? `Edit ${team.name}` : "New team"} action="Save" onSubmit={save}>
      {!team && <Field label="Name" name="name" required />}
      <Checks label="Members" name="members" of={members} initial={team?.members ?? []} />
    </Dialog>
  );
}

export function Teams({ members }: { members: string[] }) {
  const edit = (team?: Team) => openDialog(<Edit team={team} members={members} />);
  const columns: Column<Team>[] = [
    { name: "Name", width: "25%", cell: (team) => <span class="name">{team.name}</span> },
    { name: "Members", cell: (team) => team.members.join(", ") },
    {
      name: "",
      width: "130px",
      cell: (team) =>
        can("member.manage") && (
          <>
            <Button kind="quiet" onClick={() => edit(team)}>
              Edit
            </Button>
            <ConfirmButton
              subject={team.name}
              effect="Its members stay, but lose what was shared with the team."
              run={() => call("DELETE", at`/v1/teams/${team.name}`)}
            >
              Delete
            </ConfirmButton>
          </>
        ),
    },
  ];
  return (
    <Section
      title="Teams"
      actions={
        can("member.manage") && (
          <Button icon="plus" onClick={() => edit()}>
            New team
          </Button>
        )
      }
    >
      <Loaded from={useResource<Team[]>("/v1/teams")}>
        {(teams) => (
          <Table
            label="Teams"
            columns={columns}
            rows={teams}
            id={(team) => team.name}
            empty={
              <Empty icon="people" title="No teams">
                <p>Sandboxes and runners can be shared with a team.</p>
              </Empty>
            }
          />
        )}
      </Loaded>
    </Section>
  );
}
