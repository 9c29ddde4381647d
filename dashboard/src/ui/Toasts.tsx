import { asApiError } from "../api/client";
import { Store, useStore } from "../lib/store";
import { Icon } from "./Icon";

const toasts = new Store<{ id: number; text: string; isError: boolean }[]>([]);
let lastId = 0;

const dismiss = (id: number) => toasts.set(toasts.value.filter((each) => each.id !== id));

export function toast(text: string, isError = false) {
  const id = ++lastId;
  toasts.set([...toasts.value.slice(-2), { id, text, isError }]);
  setTimeout(() => dismiss(id), isError ? 15_000 : 5000);
}

export function toastError(thrown: unknown) {
  const { message, hint } = asApiError(thrown);
  toast(`${message} ${hint}`, true);
}

export function Toasts() {
  return (
    <div class="toasts" role="status">
      {useStore(toasts).map(({ id, text, isError }) => (
        <div key={id} class={isError ? "toast bad" : "toast good"}>
          <Icon name={isError ? "warning" : "check"} />
          <span>{text}</span>
          <button class="button quiet" aria-label="Dismiss" onClick={() => dismiss(id)}>
            <Icon name="close" />
          </button>
        </div>
      ))}
    </div>
  );
}
