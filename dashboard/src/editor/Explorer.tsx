import { useState } from "preact/hooks";
import { refresh } from "../api/resource";
import { Button } from "../ui/Button";
import { Dialog, openDialog } from "../ui/Dialog";
import { Field } from "../ui/Fields";
import { Finder } from "./Finder";
import { GitChanges } from "./Git";
import { join, Tree } from "./Tree";

interface ExplorerProps {
  base: string;
  root: string;
  file?: string;
  diff?: string;
  onRoot: (root: string) => void;
  onOpen: (path: string, line?: number) => void;
  onDiff: (file: string) => void;
  onCreate?: (path: string) => Promise<void>;
}

export function Explorer({ base, root, file, diff, onRoot, onOpen, onDiff, onCreate }: ExplorerProps) {
  const [panel, setPanel] = useState("Files");
  const askPath = (create: (path: string) => Promise<void>) =>
    openDialog(
      <Dialog
        title="New file"
        action="Create"
        onSubmit={(field) =>
          create(field("path").startsWith("/") ? field("path") : join(root, field("path")))
        }
      >
        <Field label="Path" name="path" hint={`From ${root}`} required />
      </Dialog>,
    );
  return (
    <aside class="explorer" aria-label="Explorer">
      <div class="tabs">
        {["Files", "Search", "Git"].map((name) => (
          <button aria-pressed={name === panel} onClick={() => setPanel(name)}>
            {name}
          </button>
        ))}
      </div>
      <div class="folder">
        <input
          aria-label="Folder"
          key={root}
          defaultValue={root}
          spellcheck={false}
          onChange={(event) => onRoot(event.currentTarget.value)}
        />
        {onCreate && (
          <Button kind="quiet" icon="plus" iconOnly="always" onClick={() => askPath(onCreate)}>
            New file
          </Button>
        )}
        <Button kind="quiet" icon="refresh" iconOnly="always" onClick={refresh}>
          Refresh
        </Button>
      </div>
      <div class="panel" hidden={panel !== "Files"}>
        <Tree base={base} path={root} current={file} onOpen={onOpen} />
      </div>
      <div class="panel" hidden={panel !== "Search"}>
        <Finder base={base} root={root} onOpen={onOpen} />
      </div>
      {panel === "Git" && (
        <div class="panel">
          <GitChanges base={base} root={root} current={diff} onOpen={onDiff} />
        </div>
      )}
    </aside>
  );
}
