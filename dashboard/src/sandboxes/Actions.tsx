import { at, call } from "../api/client";
import { navigate } from "../lib/router";
import { Button } from "../ui/Button";
import { Dialog, openDialog } from "../ui/Dialog";
import { toast } from "../ui/Toasts";
import { openDesktop } from "./Desktop";
import type { Row } from "./feed";

export const Consequences = () => (
  <dl class="consequences">
    <div class="bad">
      <dt>What goes</dt>
      <dd>The container and its working state: processes, and files that were not pushed or pulled.</dd>
    </div>
    <div class="good">
      <dt>What stays</dt>
      <dd>The repository, the record of the work, and the conversation.</dd>
    </div>
  </dl>
);

function Destroy({ row }: { row: Row }) {
  async function destroy() {
    const path = at`/v1/sandboxes/${row.id}`;
    // All that is left of a destroyed one is its row, which pruning takes away whatever the token.
    await (row.status === "destroyed" ? call("POST", `${path}/prune?token=destroyed`) : call("DELETE", path));
    toast(`Destroyed ${row.name}.`);
  }
  return (
    <Dialog title={`Destroy ${row.name}?`} action="Destroy" isDangerous onSubmit={destroy}>
      <Consequences />
      <p class="faint">This cannot be undone.</p>
    </Dialog>
  );
}

export function Actions({ row, isInRow }: { row: Row; isInRow?: boolean }) {
  const isRunning = row.status === "running";
  const opening = isInRow ? ({ kind: "quiet", iconOnly: "narrow" } as const) : {};
  const managing = isInRow ? ({ kind: "quiet", iconOnly: "always" } as const) : {};
  return (
    <>
      {isRunning && row.may_open && (
        <>
          <Button {...opening} icon="eye" onClick={() => navigate(`/sandboxes/${row.id}/inspect`)}>
            Inspect
          </Button>
          <Button {...opening} icon="pen" onClick={() => navigate(`/sandboxes/${row.id}/write`)}>
            Web Write
          </Button>
          <Button {...opening} icon="desktop" onClick={() => openDesktop(row)}>
            Desktop IDE
          </Button>
        </>
      )}
      {isRunning && row.may_manage && (
        <Button {...managing} icon="pause" onClick={() => call("POST", at`/v1/sandboxes/${row.id}/pause`)}>
          Pause
        </Button>
      )}
      {row.may_manage && (
        <Button {...managing} icon="trash" onClick={() => openDialog(<Destroy row={row} />)}>
          Destroy
        </Button>
      )}
    </>
  );
}
