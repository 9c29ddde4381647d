import { Button } from "../ui/Button";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { Icon } from "../ui/Icon";
import { Copyable, Time } from "../ui/Text";
import { obtain, revoke } from "./access";
import type { Row } from "./feed";

export async function openDesktop(row: Row) {
  const access = await obtain(row.id, "desktop");
  const { setup, vscode_url, ssh_command } = access.desktop!;
  openDialog(
    <Dialog title={`Open ${row.name} on your desktop`}>
      <div class="field">
        <span>Once on each computer</span>
        <Copyable>{setup}</Copyable>
      </div>
      <div class="field">
        <span>Then, with the Remote-SSH extension</span>
        <div>
          <a class="button primary" href={vscode_url}>
            <Icon name="desktop" />
            Open in VS Code
          </a>
        </div>
      </div>
      <div class="field">
        <span>Or with any SSH client</span>
        <Copyable>{ssh_command}</Copyable>
      </div>
      <div class="row">
        <small>
          This access ends <Time at={access.expires_at} />.
        </small>
        <Button kind="quiet" onClick={() => revoke(access).then(closeDialog)}>
          Revoke
        </Button>
      </div>
    </Dialog>,
  );
}
