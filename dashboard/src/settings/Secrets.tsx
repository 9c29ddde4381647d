import { at, call } from "../api/client";
import { can, me } from "../api/identity";
import { useResource } from "../api/resource";
import { capital, words } from "../lib/format";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Check, Choice, Field, type Option } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge, Time } from "../ui/Text";

interface Secret {
  name: string;
  scope: string;
  hosts: string[];
  env: string[];
  readable: boolean;
  runners: boolean;
  fingerprint: string;
  updated_at: string;
}

/** A scope is `workspace`, `member NAME` or `sandbox NAME`. */
function pathOf({ name, scope }: { name: string; scope: string }) {
  const [kind, holder] = scope.split(" ");
  return holder ? at`/v1/secrets/${name}?${kind!}=${holder}` : at`/v1/secrets/${name}`;
}

function Add({ existing }: { existing: Secret[] }) {
  const scopes: Option[] = [];
  if (can("secret.manage")) scopes.push(["workspace", "The whole workspace"]);
  if (me().is_server) scopes.push([`member ${me().member}`, "Only me"]);
  function add(field: Fields) {
    const [name, scope] = [field("name").trim(), field("scope")];
    if (existing.some((each) => each.name === name && each.scope === scope))
      throw new Error(`There is a secret ${name} already. Rotate it to change its value.`);
    return call("PUT", pathOf({ name, scope }), {
      value: field("value").trim(),
      hosts: words(field("hosts")),
      env: words(field("env")),
      header: field("header") || null,
      format: field("format") || null,
      runners: !!field("runners"),
    });
  }
  return (
    <Dialog title="Add a secret" action="Add" onSubmit={add}>
      <Field
        label="Name"
        name="name"
        required
        hint="anthropic, claude, openai, codex, google and github need only a value."
      />
      <Field label="Value" name="value" type="password" required />
      <Choice label="For" name="scope" of={scopes} />
      <div class="columns">
        <Field label="Hosts" name="hosts" placeholder="api.example.com" />
        <Field label="Variable" name="env" placeholder="EXAMPLE_TOKEN" />
        <Field label="Header" name="header" placeholder="Authorization" />
        <Field label="Format" name="format" placeholder="Bearer {}" />
      </div>
      {me().is_server && <Check label="It may be sent to runners" name="runners" />}
    </Dialog>
  );
}

const Rotate = ({ secret }: { secret: Secret }) => (
  <Dialog
    title={`Rotate ${secret.name}`}
    action="Rotate"
    onSubmit={(field) => call("PUT", pathOf(secret), { value: field("value").trim() })}
  >
    <Field
      label="New value"
      name="value"
      type="password"
      required
      hint="The next request of each sandbox carries it."
    />
  </Dialog>
);

const mayChange = ({ scope }: Secret) =>
  can("secret.manage") || scope === `member ${me().member}` || scope.startsWith("sandbox ");

const actions = (secret: Secret) =>
  mayChange(secret) && (
    <>
      {me().is_server && (
        <Button kind="quiet" onClick={() => call("PATCH", pathOf(secret), { runners: !secret.runners })}>
          {secret.runners ? "Take from runners" : "Grant to runners"}
        </Button>
      )}
      <Button kind="quiet" onClick={() => openDialog(<Rotate secret={secret} />)}>
        Rotate
      </Button>
      <ConfirmButton
        subject={secret.name}
        effect="Requests that are using it are cut off."
        run={() => call("DELETE", pathOf(secret))}
      >
        Delete
      </ConfirmButton>
    </>
  );

const COLUMNS: Column<Secret>[] = [
  {
    name: "Name",
    cell: (secret) => (
      <Stack under={secret.env.join(", ")}>
        <span class="name">{secret.name}</span>
      </Stack>
    ),
  },
  { name: "For", cell: (secret) => capital(secret.scope) },
  {
    name: "Sent to",
    cell: (secret) =>
      secret.readable ? <Badge tone="warn">readable inside</Badge> : secret.hosts.join(", "),
  },
  { name: "Fingerprint", width: "130px", isMinor: true, cell: (secret) => <code>{secret.fingerprint}</code> },
  { name: "Updated", width: "110px", isMinor: true, cell: (secret) => <Time at={secret.updated_at} /> },
  { name: "", width: "270px", cell: actions },
];

export function Secrets() {
  const secrets = useResource<Secret[]>("/v1/secrets");
  return (
    <Page
      title="Secrets"
      about="A sandbox sees a placeholder. The gateway puts the value into requests to the secret's hosts."
      actions={
        <Button
          kind="primary"
          icon="plus"
          disabled={!secrets.data}
          onClick={() => openDialog(<Add existing={secrets.data!} />)}
        >
          Add a secret
        </Button>
      }
    >
      <Loaded from={secrets}>
        {(all) => (
          <Table
            label="Secrets"
            columns={COLUMNS}
            rows={all}
            id={pathOf}
            empty={
              <Empty icon="lock" title="No secrets">
                <p>
                  Add a model's API key or a Git token, and agents can use it without being able to read it.
                </p>
              </Empty>
            }
          />
        )}
      </Loaded>
    </Page>
  );
}
