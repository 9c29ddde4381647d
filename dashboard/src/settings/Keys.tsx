import { at, call } from "../api/client";
import { me } from "../api/identity";
import { useResource } from "../api/resource";
import { words } from "../lib/format";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, showOnce, type Fields } from "../ui/Dialog";
import { Checks, Choice, Field } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Time } from "../ui/Text";

interface Key {
  id: string;
  name: string;
  member: string;
  scopes: string[];
  expires_at: string | null;
  last_used_at: string | null;
}

async function create(field: Fields) {
  const scopes = words(field("scopes"));
  if (!scopes.length) throw new Error("Choose at least one scope."); // To the server, none would mean all.
  const { key } = await call<{ key: string }>("POST", "/v1/keys", {
    name: field("name").trim(),
    scopes,
    expires_in: Number(field("days")) * 86_400,
  });
  showOnce("Your new key", "Copy it now.", key);
}

const NewKey = () => (
  <Dialog title="New key" action="Create" onSubmit={create}>
    <Field label="Name" name="name" required placeholder="ci" />
    <Choice
      label="Lasts"
      name="days"
      initial="90"
      of={[
        ["7", "A week"],
        ["30", "30 days"],
        ["90", "90 days"],
        ["365", "A year"],
      ]}
      hint="It never outlasts the key that you signed in with."
    />
    <Checks label="Scopes" name="scopes" of={me().scopes} initial={["sandbox.read", "sandbox.use"]} />
  </Dialog>
);

const isCurrent = (key: Key) => key.id === me().key;

const COLUMNS: Column<Key>[] = [
  {
    name: "Name",
    cell: (key) => (
      <Stack under={isCurrent(key) ? "You signed in with this" : key.id}>
        <span class="name">{key.name}</span>
      </Stack>
    ),
  },
  { name: "Member", cell: (key) => key.member },
  { name: "Scopes", width: "34%", isMinor: true, cell: (key) => key.scopes.join(", ") },
  { name: "Last used", width: "110px", cell: (key) => <Time at={key.last_used_at} /> },
  { name: "Expires", width: "110px", cell: (key) => <Time at={key.expires_at} /> },
  {
    name: "",
    width: "90px",
    cell: (key) => (
      <ConfirmButton
        subject={key.name}
        effect={
          isCurrent(key)
            ? "You are signed out at once, and need another key to come back."
            : "Whatever uses it is cut off at once."
        }
        run={() => call("DELETE", at`/v1/keys/${key.id}`)}
      >
        Revoke
      </ConfirmButton>
    ),
  },
];

export const Keys = () => (
  <Page
    title="Keys"
    about="For the command line, the SDK and signing in here."
    actions={
      <Button kind="primary" icon="plus" onClick={() => openDialog(<NewKey />)}>
        New key
      </Button>
    }
  >
    <Loaded from={useResource<Key[]>("/v1/keys")}>
      {(keys) => <Table label="Keys" columns={COLUMNS} rows={keys} id={(key) => key.id} />}
    </Loaded>
  </Page>
);
