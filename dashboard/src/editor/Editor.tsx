import { useEffect, useRef, useState } from "preact/hooks";
import { refresh, useRevision } from "../api/resource";
import { bytes } from "../lib/format";
import { useLeaveGuard, useQuery } from "../lib/router";
import { useStore } from "../lib/store";
import { Button } from "../ui/Button";
import { Dialog, openDialog } from "../ui/Dialog";
import { Empty, lazy, Notice } from "../ui/States";
import { toastError } from "../ui/Toasts";
import { isUnsaved, type Buffer, type Buffers } from "./buffers";
import { Code } from "./Code";
import { Explorer } from "./Explorer";
import { GitDiff } from "./Git";
import { save } from "./saving";

const Terminal = lazy(async () => (await import("./Terminal")).Terminal);

const PROBLEMS = { binary: "This file is not UTF-8 text", too_large: "This file is too large to open here" };

const nameOf = (path: string) => path.split("/").at(-1);

function Content({ buffer, place }: { buffer?: Buffer; place?: { line: number } }) {
  if (!buffer)
    return (
      <Empty icon="file" title="No file is open">
        <p>Choose one on the left, search them all, or see what Git says has changed.</p>
      </Empty>
    );
  if (buffer.file.problem)
    return (
      <Empty icon="file" title={PROBLEMS[buffer.file.problem]}>
        <p>
          It has {bytes(buffer.file.size)}. <code>crannog cp</code> copies it out.
        </p>
      </Empty>
    );
  return (
    <>
      {buffer.isOutdated && (
        <Notice tone="warn">
          This file has changed in the sandbox. Saving will show you how, and ask first.
        </Notice>
      )}
      <Code key={buffer.serial} state={buffer.state} place={place} />
    </>
  );
}

export function Editor({
  base,
  buffers,
  isWritable,
  isLive,
}: {
  base: string;
  buffers: Buffers;
  isWritable: boolean;
  isLive: boolean;
}) {
  const [query, change] = useQuery();
  const [root, path] = [query.get("folder") || "/workspace", query.get("file") ?? ""];
  const [diff, setDiff] = useState<string>();
  const [place, setPlace] = useState<{ path: string; line: number }>();
  const [hasTerminal, setTerminal] = useState(false);
  const isSaving = useRef(false);
  const all = useStore(buffers);
  const current = diff === undefined ? buffers.find(path) : undefined;
  useLeaveGuard(all.some(isUnsaved));

  useEffect(() => {
    if (path && isLive) buffers.open(path).catch(toastError);
  }, [path, base, useRevision()]);

  function open(file: string, line?: number) {
    setDiff(undefined);
    setPlace(line ? { path: file, line } : undefined);
    change({ file });
  }

  function close(buffer: Buffer) {
    async function drop() {
      buffers.close(buffer.path);
      if (buffer.path === path) change({ file: buffers.value.at(-1)?.path ?? "" });
    }
    if (!isUnsaved(buffer)) return void drop();
    openDialog(
      <Dialog title={`Close ${nameOf(buffer.path)}?`} action="Discard my changes" isDangerous onSubmit={drop}>
        <p>It has changes that are not saved.</p>
      </Dialog>,
    );
  }

  async function saveCurrent() {
    const buffer = buffers.find(path);
    if (!buffer || !isUnsaved(buffer) || isSaving.current) return;
    isSaving.current = true;
    await save(buffers, buffer).finally(() => (isSaving.current = false));
  }

  function onKey(event: KeyboardEvent) {
    if (!isWritable || event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    saveCurrent().then(refresh, toastError);
  }

  const create = (file: string) => buffers.write(file, "", null).then(() => open(file));

  return (
    <div class="card editor" onKeyDown={onKey}>
      <Explorer
        base={base}
        root={root}
        file={current?.path}
        diff={diff}
        onRoot={(folder) => change({ folder })}
        onOpen={open}
        onDiff={setDiff}
        onCreate={isWritable ? create : undefined}
      />
      <div class="desk">
        <div class="bar">
          <div class="open-files">
            {all.map((buffer) => (
              <div key={buffer.path} class={buffer === current ? "current" : ""}>
                <button
                  title={buffer.path}
                  aria-current={buffer === current}
                  onClick={() => open(buffer.path)}
                >
                  {nameOf(buffer.path)}
                  {isUnsaved(buffer) && (
                    <span role="img" aria-label="unsaved">
                      {" "}
                      ●
                    </span>
                  )}
                </button>
                <Button
                  kind="quiet"
                  icon="close"
                  iconOnly="always"
                  onClick={() => close(buffer)}
                >{`Close ${nameOf(buffer.path)}`}</Button>
              </div>
            ))}
            {diff !== undefined && (
              <div class="current">
                Diff of {diff || "all tracked files"}
                <Button kind="quiet" icon="close" iconOnly="always" onClick={() => setDiff(undefined)}>
                  Close the diff
                </Button>
              </div>
            )}
          </div>
          {isWritable && (
            <>
              <Button icon="terminal" onClick={() => setTerminal(!hasTerminal)}>
                {hasTerminal ? "Close terminal" : "Terminal"}
              </Button>
              <Button kind="primary" disabled={!current || !isUnsaved(current)} onClick={saveCurrent}>
                Save
              </Button>
            </>
          )}
        </div>
        <div class="sheet">
          {diff === undefined ? (
            <Content buffer={current} place={place?.path === path ? place : undefined} />
          ) : (
            <GitDiff base={base} root={root} file={diff} />
          )}
        </div>
        {hasTerminal && <Terminal base={base} />}
      </div>
    </div>
  );
}
