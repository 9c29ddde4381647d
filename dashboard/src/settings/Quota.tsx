import { at, call } from "../api/client";
import { Dialog, type Fields } from "../ui/Dialog";
import { Field } from "../ui/Fields";

type Quota = Record<"sandboxes" | "memory" | "disk", number | null>;

export interface Workspace {
  name: string;
  quota: Quota;
  used: Quota;
}

const GIB = 2 ** 30;

export function EditQuota({ workspace: { name, quota } }: { workspace: Workspace }) {
  function save(field: Fields) {
    const amount = (key: string, unit: number) => (field(key) ? Math.round(Number(field(key)) * unit) : null);
    return call("PUT", at`/v1/workspaces/${name}/quota`, {
      ...quota,
      sandboxes: amount("sandboxes", 1),
      memory: amount("memory", GIB),
      disk: amount("disk", GIB),
    });
  }
  return (
    <Dialog title={`Quota of ${name}`} action="Save" onSubmit={save}>
      <Field
        label="Sandboxes"
        name="sandboxes"
        type="number"
        initial={quota.sandboxes}
        placeholder="No limit"
      />
      <Field
        label="Memory, in GiB"
        name="memory"
        type="number"
        initial={quota.memory && quota.memory / GIB}
        placeholder="No limit"
      />
      <Field
        label="Disk, in GiB"
        name="disk"
        type="number"
        initial={quota.disk && quota.disk / GIB}
        placeholder="No limit"
      />
    </Dialog>
  );
}
