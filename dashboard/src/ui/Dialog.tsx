import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { asApiError, type ApiError } from "../api/client";
import { refresh } from "../api/resource";
import { Store, useStore } from "../lib/store";
import { Button } from "./Button";
import { Problem } from "./States";
import { Copyable } from "./Text";

const shown = new Store<{ dialog: VNode; id: number } | null>(null);
let lastId = 0;

export const openDialog = (dialog: VNode) => shown.set({ dialog, id: ++lastId });
export const closeDialog = () => shown.set(null);

export function DialogHost() {
  const current = useStore(shown);
  return current && <div key={current.id}>{current.dialog}</div>;
}

/** What a form's field holds. A box that is not ticked is empty. */
export type Fields = (name: string) => string;

export function fieldsOf(form: HTMLFormElement): Fields {
  const data = new FormData(form);
  return (name) => data.getAll(name).join(" ");
}

interface DialogProps {
  title: string;
  children: ComponentChildren;
  /** The words on the button that submits. Without them, the dialog only shows something. */
  action?: string;
  isDangerous?: boolean;
  isWide?: boolean;
  staysOpen?: boolean;
  /** Another way to answer. */
  alternative?: ComponentChildren;
  /** Until there is one, it cannot be submitted. */
  onSubmit?: (field: Fields) => Promise<unknown>;
}

export function Dialog({
  title,
  children,
  action,
  isDangerous,
  isWide,
  staysOpen,
  alternative,
  onSubmit,
}: DialogProps) {
  const ref = useRef<HTMLDialogElement>(null);
  const [error, setError] = useState<ApiError>();
  const [isBusy, setBusy] = useState(false);

  useLayoutEffect(() => {
    const dialog = ref.current!;
    dialog.showModal();
    return () => dialog.close(); // Which returns the focus.
  }, []);

  async function submit(event: SubmitEvent) {
    event.preventDefault();
    if (isBusy || !onSubmit) return;
    const self = shown.value;
    setBusy(true);
    setError(undefined);
    try {
      await onSubmit(fieldsOf(event.target as HTMLFormElement));
      if (shown.value === self && !staysOpen) closeDialog(); // It may have opened the next one.
    } catch (thrown) {
      setError(asApiError(thrown));
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog
      ref={ref}
      class={isWide ? "wide" : ""}
      aria-labelledby="dialog-title"
      onCancel={closeDialog}
      onKeyDown={wrapFocus}
    >
      <form onSubmit={submit}>
        <h2 id="dialog-title">{title}</h2>
        <div class="body">{children}</div>
        <Problem error={error} />
        <footer>
          <Button onClick={closeDialog}>{action ? "Cancel" : "Close"}</Button>
          {alternative}
          {action && (
            <button
              disabled={!onSubmit}
              class={`button ${isDangerous ? "danger" : "primary"}`}
              aria-busy={isBusy}
            >
              {action}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

function wrapFocus(event: KeyboardEvent) {
  if (event.key !== "Tab") return;
  const stops = [
    ...(event.currentTarget as HTMLElement).querySelectorAll<HTMLElement>(
      ":is(a, button, input, select, textarea, [tabindex]):not(:disabled)",
    ),
  ];
  const [from, to] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.target !== from) return;
  event.preventDefault();
  to?.focus();
}

/** A button that asks before it does what cannot be undone. */
export function ConfirmButton({
  children,
  subject,
  effect,
  run,
}: {
  children: string;
  subject: string;
  effect: string;
  run: (field: Fields) => Promise<unknown>;
}) {
  const ask = () =>
    openDialog(
      <Dialog title={`${children} ${subject}?`} action={children} isDangerous onSubmit={run}>
        <p>{effect}</p>
      </Dialog>,
    );
  return (
    <Button kind="quiet" onClick={ask}>
      {children}
    </Button>
  );
}

export const showOnce = (title: string, about: string, secret: string) =>
  openDialog(
    <Dialog title={title}>
      <p>{about} It is not shown again.</p>
      <Copyable>{secret}</Copyable>
    </Dialog>,
  );
