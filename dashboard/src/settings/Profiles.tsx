import { at, call } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Choice, Field, type Option } from "../ui/Fields";
import { Page } from "../ui/Page";
import { Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";

interface Spec {
  description?: string;
  image?: string;
  size?: string | object;
  repository?: string;
  branch?: string;
  setup?: (string | string[])[];
  pool?: { floor?: number; ceiling?: number; on_empty?: string };
}

export interface Profile {
  name: string;
  version: number;
  built_in: boolean;
  is_default: boolean;
  spec: Spec;
}

const SIZES: Option[] = [["", "The default"], "micro", "small", "medium", "large", "xl"];

const sizeOf = ({ size }: Spec) => (typeof size === "object" && size ? "custom" : size);

/** Steps that are scripts or argument lists would not survive being edited as lines. */
const isLines = ({ setup = [] }: Spec) =>
  setup.every((step) => typeof step === "string" && !step.includes("\n"));

function Edit({ profile }: { profile?: Profile }) {
  const spec = profile?.spec ?? {};
  function save(field: Fields) {
    const optional = (name: string) => field(name).trim() || undefined;
    const edited: Spec = {
      ...spec,
      description: optional("description"),
      image: optional("image"),
      repository: optional("repository"),
      branch: optional("branch"),
      size: field("size") === "custom" ? spec.size : optional("size"),
      setup: isLines(spec)
        ? field("setup")
            .split(/\r?\n/)
            .filter((line) => line.trim())
        : spec.setup,
      pool: {
        ...spec.pool,
        floor: Number(field("floor")),
        ceiling: field("ceiling") ? Number(field("ceiling")) : undefined,
        on_empty: field("on_empty"),
      },
    };
    return call(
      "PUT",
      at`/v1/profiles/${profile?.name ?? field("name").trim()}?version=${profile?.version ?? -1}`,
      edited,
    );
  }
  return (
    <Dialog isWide title={profile ? `Edit ${profile.name}` : "New profile"} action="Save" onSubmit={save}>
      <div class="columns">
        {!profile && <Field label="Name" name="name" required />}
        <Field label="Description" name="description" initial={spec.description} />
      </div>
      <div class="columns">
        <Field label="Image" name="image" initial={spec.image} placeholder="host" />
        <Choice
          label="Size"
          name="size"
          initial={sizeOf(spec)}
          of={sizeOf(spec) === "custom" ? [...SIZES, "custom"] : SIZES}
        />
      </div>
      <div class="columns">
        <Field label="Repository" name="repository" initial={spec.repository} placeholder="Optional" />
        <Field label="Branch" name="branch" initial={spec.branch} placeholder="Optional" />
      </div>
      {isLines(spec) ? (
        <Field
          label="Setup"
          name="setup"
          type="lines"
          initial={spec.setup?.join("\n")}
          hint="One command a line. It runs once, and each sandbox starts from the result."
        />
      ) : (
        <small>
          Its setup has steps of several lines, which stay as they are. <code>crannog profile</code> changes
          them.
        </small>
      )}
      <h3>Warm pool</h3>
      <div class="columns">
        <Field
          label="Floor"
          name="floor"
          type="number"
          initial={spec.pool?.floor ?? 0}
          hint="Kept ready when it is quiet"
        />
        <Field
          label="Ceiling"
          name="ceiling"
          type="number"
          initial={spec.pool?.ceiling}
          hint="The most kept ready under demand"
        />
        <Choice
          label="When it is empty"
          name="on_empty"
          initial={spec.pool?.on_empty}
          of={[
            ["create", "Create a sandbox"],
            ["fail", "Refuse"],
          ]}
        />
      </div>
    </Dialog>
  );
}

const actions = (profile: Profile) =>
  can("profile.manage") && (
    <>
      {profile.version > 0 && (
        <ConfirmButton
          subject={profile.name}
          effect={
            profile.built_in
              ? "It goes back to how it was built in."
              : "Its pool and the result of its setup go too."
          }
          run={() => call("DELETE", at`/v1/profiles/${profile.name}`)}
        >
          {profile.built_in ? "Reset" : "Delete"}
        </ConfirmButton>
      )}
      <Button kind="quiet" onClick={() => openDialog(<Edit profile={profile} />)}>
        Edit
      </Button>
    </>
  );

const COLUMNS: Column<Profile>[] = [
  {
    name: "Name",
    width: "32%",
    cell: ({ name, is_default, spec }) => (
      <Stack under={spec.description}>
        <span class="name">{name}</span> {is_default && name !== "default" && <small>default</small>}
      </Stack>
    ),
  },
  { name: "Image", cell: ({ spec }) => spec.image ?? "host" },
  { name: "Size", width: "100px", isMinor: true, cell: ({ spec }) => sizeOf(spec) },
  {
    name: "Warm pool",
    width: "110px",
    cell: ({ spec: { pool } }) =>
      pool?.floor || pool?.ceiling ? `${pool.floor ?? 0} to ${pool.ceiling ?? pool.floor}` : null,
  },
  { name: "Version", width: "90px", isMinor: true, cell: ({ version }) => version || "Built in" },
  { name: "", width: "130px", cell: actions },
];

export const Profiles = () => (
  <Page
    title="Profiles"
    about="Named definitions of sandboxes, and how many of each to keep warm."
    actions={
      can("profile.manage") && (
        <Button kind="primary" icon="plus" onClick={() => openDialog(<Edit />)}>
          New profile
        </Button>
      )
    }
  >
    <Loaded from={useResource<Profile[]>("/v1/profiles")}>
      {(profiles) => (
        <Table label="Profiles" columns={COLUMNS} rows={profiles} id={(profile) => profile.name} />
      )}
    </Loaded>
  </Page>
);
