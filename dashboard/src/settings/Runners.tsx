import { at, call } from "../api/client";
import { useResource } from "../api/resource";
import { pairs, words } from "../lib/format";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Check, Field } from "../ui/Fields";
import { Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge, Copyable } from "../ui/Text";
import { toast } from "../ui/Toasts";

interface Runner {
  name: string;
  status: string;
  serves: string[];
  labels: Record<string, string>;
  draining: boolean;
  private: string[];
  version: string | null;
  token: string | null;
}

const pathOf = (name: string) => at`/v1/runners/${name}`;

function showToken({ name, token }: Runner) {
  if (!token) return toast(`${name} will replace its credential.`);
  openDialog(
    <Dialog title={`Connect ${name}`}>
      <p>
        Run this on the runner's machine, with the token in the variable <code>CRANNOG_RUNNER_TOKEN</code>.
      </p>
      <Copyable>{`crannog runner start --url ${location.origin}`}</Copyable>
      <p>The token works once, for a day. It is not shown again.</p>
      <Copyable>{token}</Copyable>
    </Dialog>,
  );
}

function labelsIn(text: string): Record<string, string> {
  return Object.fromEntries(
    text
      .split(/\r?\n/)
      .filter((line) => line.trim())
      .map((line) => {
        const pair = line.match(/^([^=]+)=(.+)$/);
        if (!pair) throw new Error(`The label "${line}" is not of the form KEY=VALUE.`);
        return pair.slice(1).map((part) => part.trim());
      }),
  );
}

function Edit({ runner }: { runner?: Runner }) {
  async function save(field: Fields) {
    const spec = { serves: words(field("serves")), labels: labelsIn(field("labels")) };
    if (!runner) return showToken(await call<Runner>("PUT", pathOf(field("name").trim()), spec));
    await call("PATCH", pathOf(runner.name), {
      ...spec,
      unlabel: Object.keys(runner.labels).filter((key) => !Object.hasOwn(spec.labels, key)),
      draining: !!field("draining"),
    });
  }
  return (
    <Dialog
      title={runner ? `Edit ${runner.name}` : "Add a runner"}
      action={runner ? "Save" : "Add"}
      onSubmit={save}
    >
      {!runner && <Field label="Name" name="name" required />}
      <Field
        label="Serves"
        name="serves"
        initial={runner?.serves.join(", ")}
        hint="Names of teams, or workspace for everyone. With none, it serves nobody."
      />
      <Field
        label="Labels"
        name="labels"
        type="lines"
        initial={pairs(runner?.labels ?? {}).join("\n")}
        placeholder="site=dublin"
      />
      {runner && (
        <Check label="Drain it: give it no new sandboxes" name="draining" initial={runner.draining} />
      )}
    </Dialog>
  );
}

const actions = (runner: Runner) => (
  <>
    <Button kind="quiet" onClick={() => openDialog(<Edit runner={runner} />)}>
      Edit
    </Button>
    <Button
      kind="quiet"
      onClick={() => call<Runner>("POST", `${pathOf(runner.name)}/rotate`).then(showToken)}
    >
      {runner.status === "pending" ? "New token" : "Rotate"}
    </Button>
    {runner.status !== "pending" && (
      <ConfirmButton
        subject={runner.name}
        effect="Its link is cut, and it needs a new token to come back."
        run={() => call("POST", `${pathOf(runner.name)}/revoke`)}
      >
        Revoke
      </ConfirmButton>
    )}
    <ConfirmButton
      subject={runner.name}
      effect="It must have no sandboxes left."
      run={() => call("DELETE", pathOf(runner.name))}
    >
      Remove
    </ConfirmButton>
  </>
);

const COLUMNS: Column<Runner>[] = [
  { name: "Status", width: "116px", cell: (runner) => <Badge>{runner.status}</Badge> },
  {
    name: "Name",
    cell: (runner) => (
      <Stack under={runner.version}>
        <span class="name">{runner.name}</span>
      </Stack>
    ),
  },
  { name: "Serves", cell: (runner) => runner.serves.join(", ") || "Nobody" },
  { name: "Labels", isMinor: true, cell: (runner) => pairs(runner.labels).join(", ") },
  { name: "Private ranges", isMinor: true, cell: (runner) => runner.private.join(", ") },
  { name: "", width: "250px", cell: actions },
];

export const Runners = () => (
  <Section
    title="Runners"
    actions={
      <Button icon="plus" onClick={() => openDialog(<Edit />)}>
        Add a runner
      </Button>
    }
  >
    <Loaded from={useResource<Runner[]>("/v1/runners", 3)}>
      {(runners) => (
        <Table
          label="Runners"
          columns={COLUMNS}
          rows={runners}
          id={(runner) => runner.name}
          empty={
            <Empty icon="server" title="No runners">
              <p>
                A runner is a machine of your own that dials out to this server, and runs sandboxes inside
                your network.
              </p>
            </Empty>
          }
        />
      )}
    </Loaded>
  </Section>
);
