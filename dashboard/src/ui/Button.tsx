import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { refresh } from "../api/resource";
import { BASE, navigate } from "../lib/router";
import { Icon, type IconName } from "./Icon";
import { toastError } from "./Toasts";

interface ButtonProps {
  children: string;
  kind?: "primary" | "danger" | "quiet";
  icon?: IconName;
  /** When its words give way to the icon. */
  iconOnly?: "always" | "narrow";
  disabled?: boolean;
  /** A promise is a change: the button waits for it, shows its error, and has the page read again. */
  onClick: () => unknown;
}

export function Button({ children, kind, icon, iconOnly, disabled, onClick }: ButtonProps) {
  const [isBusy, setBusy] = useState(false);
  function click() {
    const work = isBusy || onClick();
    if (!(work instanceof Promise)) return;
    setBusy(true);
    work.catch(toastError).finally(() => {
      setBusy(false);
      refresh();
    });
  }
  return (
    <button
      type="button"
      class={`button ${kind ?? ""}`}
      title={iconOnly && children}
      disabled={disabled}
      aria-busy={isBusy}
      onClick={click}
    >
      {icon && <Icon name={icon} />}
      <span class={iconOnly && `unseen-${iconOnly}`}>{children}</span>
    </button>
  );
}

interface LinkProps {
  to: string;
  children: ComponentChildren;
  class?: string;
  title?: string;
  isCurrent?: boolean;
}

export function Link({ to, isCurrent, ...rest }: LinkProps) {
  function click(event: MouseEvent) {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  }
  return <a href={BASE + to} aria-current={isCurrent ? "page" : undefined} onClick={click} {...rest} />;
}
