import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { now } from "../lib/clock";
import { capital, duration, plain } from "../lib/format";
import { Store, useStore } from "../lib/store";
import { Button } from "./Button";
import { toast } from "./Toasts";

type Tone = "good" | "warn" | "bad" | "info" | "plain";

const TONES: Record<string, Tone> = {
  running: "good",
  online: "good",
  idle: "good",
  ok: "good",
  allow: "good",
  allowed: "good",
  added: "good",
  creating: "info",
  working: "info",
  new: "info",
  pending: "info",
  queued: "info",
  paused: "warn",
  asleep: "warn",
  waiting: "warn",
  draining: "warn",
  modified: "warn",
  interrupted: "warn",
  failed: "bad",
  offline: "bad",
  deny: "bad",
  blocked: "bad",
  deleted: "bad",
};

export const Badge = ({ children, tone }: { children: string; tone?: Tone }) => (
  <span class={`badge ${tone ?? TONES[children] ?? "plain"}`}>{capital(children)}</span>
);

export const None = () => <span class="faint">–</span>;

const tick = new Store(0);
setInterval(() => tick.set(tick.value + 1), 15_000);

export function Time({ at }: { at: string | null }) {
  useStore(tick);
  if (!at) return <span class="faint">Never</span>;
  const ago = (now() - Date.parse(at)) / 1000;
  const text =
    ago < -10 ? `in ${duration(-ago)}` : ago < 45 ? "just now" : `${duration(Math.max(ago, 60))} ago`;
  return (
    <time dateTime={at} title={moment(at)}>
      {text}
    </time>
  );
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const moment = (at: string) => MOMENT.format(new Date(at));

export function Copyable({ children }: { children: string }) {
  const code = useRef<HTMLElement>(null);
  const [isCopied, setCopied] = useState(false);
  function copy() {
    getSelection()?.selectAllChildren(code.current!);
    // A page on plain HTTP has no clipboard.
    const writing = navigator.clipboard?.writeText(children) ?? Promise.reject();
    writing.then(
      () => setCopied(true),
      () => toast("It is selected: copy it with the keyboard."),
    );
  }
  return (
    <div class="copyable">
      <code ref={code}>{children}</code>
      <Button kind="quiet" icon={isCopied ? "check" : "copy"} iconOnly="always" onClick={copy}>
        Copy
      </Button>
    </div>
  );
}

/** An element that stays scrolled to its end as it grows, unless the reader has scrolled away. */
export function useTail<T extends HTMLElement>() {
  const ref = useRef<T>(null);
  const old = ref.current;
  const wasAtEnd = !old || old.scrollHeight - old.scrollTop - old.clientHeight < 40;
  useLayoutEffect(() => {
    if (wasAtEnd) ref.current?.scrollTo(0, ref.current.scrollHeight);
  });
  return ref;
}

export const Log = ({ children, label }: { children: string; label: string }) => (
  <pre class="log" ref={useTail<HTMLPreElement>()} tabIndex={0} role="region" aria-label={label}>
    {plain(children)}
  </pre>
);

/** Facts with no value are left out. */
export const Facts = ({ of }: { of: Record<string, ComponentChildren> }) => (
  <dl class="facts">
    {Object.entries(of).map(([name, value]) =>
      value ? (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ) : null,
    )}
  </dl>
);
