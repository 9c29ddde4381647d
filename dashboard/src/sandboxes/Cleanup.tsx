import { useEffect, useState } from "preact/hooks";
import { asApiError, call, get, query } from "../api/client";
import type { Resource } from "../api/resource";
import { count } from "../lib/format";
import { Dialog, openDialog } from "../ui/Dialog";
import { Notice, Problem } from "../ui/States";
import { Badge } from "../ui/Text";
import { toast } from "../ui/Toasts";
import { Consequences } from "./Actions";
import type { Row } from "./feed";

interface Spared {
  id: string;
  name: string;
  reason: string;
}
interface Plan {
  inactive: { sandbox: { id: string }; unsaved: string[]; token: string }[];
  spared: Spared[];
}

const sandboxes = (number: number) => count(number, "sandbox", "sandboxes");

async function destroy(tokens: Record<string, string>) {
  const { destroyed, spared } = await call<{ destroyed: string[]; spared: Spared[] }>("POST", "/v1/cleanup", {
    tokens,
  });
  const outcome = `Destroyed ${sandboxes(destroyed.length)}`;
  if (!spared.length) return toast(`${outcome}.`);
  openDialog(
    <Dialog title={`${outcome}, and kept ${spared.length}`}>
      <ul class="card roll" tabIndex={0}>
        {spared.map(({ id, name, reason }) => (
          <li key={id}>
            <strong>{name}</strong>
            <small class="remark">{reason}</small>
          </li>
        ))}
      </ul>
    </Dialog>,
  );
}

/** `rows` are as they were when it opened, and nothing else can be destroyed. */
export function Cleanup({ rows, profile }: { rows: Row[]; profile: string }) {
  // It is read once: its tokens stand for what the user was shown.
  const [{ data: plan, error }, setPlan] = useState<Resource<Plan>>({});
  useEffect(() => {
    const statuses = [...new Set(rows.map((row) => `&status=${row.status}`))].join("");
    get<Plan>(`/v1/cleanup${query({ profile, check: "true" })}${statuses}`).then(
      (data) => setPlan({ data }),
      (thrown) => setPlan({ error: asApiError(thrown) }),
    );
  }, []);

  const planned = new Map(plan?.inactive.map((each) => [each.sandbox.id, each]));
  const reasons = new Map(plan?.spared.map((each) => [each.id, each.reason]));
  const tokens = rows.flatMap(({ id }) => (planned.has(id) ? [[id, planned.get(id)!.token]] : []));
  const unsavedIn = (row: Row) => planned.get(row.id)?.unsaved ?? [];
  const atRisk = rows.filter((row) => unsavedIn(row).length);
  const total = plan ? tokens.length : rows.length;

  return (
    <Dialog
      isWide
      isDangerous
      title={`Destroy ${count(total, "inactive sandbox", "inactive sandboxes")}?`}
      action={`Destroy ${total}`}
      onSubmit={tokens.length ? () => destroy(Object.fromEntries(tokens)) : undefined}
    >
      <Problem error={error} />
      {!plan && !error && (
        <p class="faint" role="status">
          Checking for uncommitted and unpushed work…
        </p>
      )}
      {atRisk.length > 0 && (
        <Notice tone="warn">
          {sandboxes(atRisk.length)} may hold uncommitted or unpushed work, which would be lost.
        </Notice>
      )}
      <ul class="card roll">
        {[...new Set([...atRisk, ...rows])].map((row) => (
          <li key={row.id}>
            <strong>{row.name}</strong>
            <span class="faint">{row.owner}</span>
            <span class="row push">
              {unsavedIn(row).length > 0 && <Badge tone="bad">unsaved work</Badge>}
              <Badge>{row.status}</Badge>
            </span>
            {unsavedIn(row).map((work) => (
              <small class="remark">{work}</small>
            ))}
            {plan && !planned.has(row.id) && (
              <small class="remark">Will be kept: {reasons.get(row.id) ?? "it is no longer inactive."}</small>
            )}
          </li>
        ))}
      </ul>
      <Consequences />
      <p class="faint">Any that is used before you confirm is kept.</p>
    </Dialog>
  );
}
