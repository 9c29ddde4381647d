import { EditorState } from "@codemirror/state";
import { Decoration, EditorView } from "@codemirror/view";
import { useMemo } from "preact/hooks";
import { query } from "../api/client";
import { useResource } from "../api/resource";
import { Empty, Loaded, Notice } from "../ui/States";
import { Code, reading, readOnly } from "./Code";

interface Status {
  root: string | null;
  branch: string | null;
  changes: { path: string; kind: string }[];
  truncated: boolean;
}
interface Place {
  base: string;
  root: string;
}

const TONES: Record<string, string> = { added: "good", untracked: "good", modified: "warn" };

/** An empty `file` stands for all of them. */
export function GitChanges({
  base,
  root,
  current,
  onOpen,
}: Place & { current?: string; onOpen: (file: string) => void }) {
  return (
    <Loaded from={useResource<Status>(`${base}/git/status${query({ path: root })}`)}>
      {(status) => {
        if (!status.root)
          return (
            <small class="aside">
              This folder is in no Git repository. If there is one inside it, choose that folder above.
            </small>
          );
        return (
          <>
            <small class="aside">
              {status.branch ? `On ${status.branch}` : "On no branch"}
              {!status.changes.length && ", with nothing to commit"}
            </small>
            <ul class="entries">
              {status.changes.length > 0 && (
                <li>
                  <button aria-current={current === ""} onClick={() => onOpen("")}>
                    All tracked files
                  </button>
                </li>
              )}
              {status.changes.map(({ path, kind }) => (
                <li key={path}>
                  <button
                    title={`${path}: ${kind}`}
                    aria-current={current === path}
                    onClick={() => onOpen(path)}
                  >
                    <b class={`mark ${TONES[kind] ?? "bad"}`}>{kind.charAt(0).toUpperCase()}</b>
                    <span>{path}</span>
                  </button>
                </li>
              ))}
            </ul>
            {status.truncated && <small class="aside">There are more than these.</small>}
          </>
        );
      }}
    </Loaded>
  );
}

function patchState(doc: string) {
  const marks = [];
  let [from, isInHunk] = [0, false];
  for (const line of doc.split("\n")) {
    isInHunk = line.startsWith("@@") || (isInHunk && !line.startsWith("diff "));
    const tone = isInHunk ? { "+": "good", "-": "bad", "@": "info" }[line.charAt(0)] : "plain";
    if (tone) marks.push(Decoration.line({ class: `patch ${tone}` }).range(from));
    from += line.length + 1;
  }
  return EditorState.create({
    doc,
    extensions: [
      reading("Git diff"),
      readOnly,
      EditorState.lineSeparator.of("\n"),
      EditorView.decorations.of(Decoration.set(marks)),
    ],
  });
}

export function GitDiff({ base, root, file }: Place & { file: string }) {
  const diff = useResource<{ patch: string; truncated: boolean }>(
    `${base}/git/diff${query({ path: root, file })}`,
  );
  const state = useMemo(() => patchState(diff.data?.patch ?? ""), [diff.data?.patch]);
  return (
    <Loaded from={diff}>
      {({ patch, truncated }) => (
        <>
          {truncated && <Notice tone="warn">This is only the start of a longer diff.</Notice>}
          {patch ? (
            <Code key={patch} state={state} />
          ) : (
            <Empty icon="check" title="No difference from the last commit" />
          )}
        </>
      )}
    </Loaded>
  );
}
