import { unifiedMergeView } from "@codemirror/merge";
import { EditorState } from "@codemirror/state";
import { asApiError } from "../api/client";
import { Button } from "../ui/Button";
import { closeDialog, Dialog, openDialog } from "../ui/Dialog";
import { textOf, type Buffer, type Buffers, type FileText } from "./buffers";
import { Code, numbered, reading, readOnly } from "./Code";
import { languageOf } from "./languages";

/** `theirs` is null for a file that was deleted. */
function Conflict({
  buffers,
  buffer,
  theirs,
}: {
  buffers: Buffers;
  buffer: Buffer;
  theirs: FileText | null;
}) {
  const difference = unifiedMergeView({
    original: theirs?.text ?? "",
    mergeControls: false,
    collapseUnchanged: {},
  });
  const state = EditorState.create({
    doc: textOf(buffer),
    extensions: [reading("Differences"), numbered, readOnly, difference],
  });
  async function discard() {
    if (theirs) buffers.load(buffer.path, theirs, await languageOf(buffer.path));
    else buffers.close(buffer.path);
    closeDialog();
  }
  return (
    <Dialog
      isWide
      isDangerous
      title={`This file ${theirs ? "changed" : "was deleted"} while you were editing`}
      action="Overwrite"
      onSubmit={() => buffers.save(buffer, theirs?.version ?? null)}
      alternative={<Button onClick={discard}>Discard my changes</Button>}
    >
      <p>
        Nothing was saved. Overwriting <code>{buffer.path}</code> would remove the red lines, and add the
        green ones.
      </p>
      <div class="card conflict">
        <Code state={state} />
      </div>
    </Dialog>
  );
}

export async function save(buffers: Buffers, buffer: Buffer) {
  try {
    await buffers.save(buffer, buffer.file.version);
  } catch (thrown) {
    if (asApiError(thrown).status !== 409) throw thrown;
    const theirs = await buffers.read(buffer.path).catch((error) => {
      if (asApiError(error).status === 404) return null;
      throw error;
    });
    if (theirs?.version === buffer.file.version) throw thrown;
    openDialog(<Conflict buffers={buffers} buffer={buffer} theirs={theirs} />);
  }
}
