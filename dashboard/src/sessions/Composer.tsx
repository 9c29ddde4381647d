import { useMemo, useState } from "preact/hooks";
import { asApiError, call, type ApiError } from "../api/client";
import { me } from "../api/identity";
import { refresh, useResource } from "../api/resource";
import type { Provider } from "../settings/Providers";
import { Picker, type Option } from "../ui/Fields";
import { Icon } from "../ui/Icon";
import { Problem } from "../ui/States";
import type { SessionInfo } from "./session";

function useEnvironments(isWanted: boolean): Option[] {
  const providers = useResource<Provider[]>(isWanted && "/v1/providers", 5).data ?? [];
  const others = providers.filter((each) => !each.is_default && each.usable && each.status === "online");
  return [
    ["auto", "Auto"],
    ["cloud", me().is_server ? "Cloud" : "This machine"],
    ...others.map((each) => each.name),
  ];
}

export function Composer({ path, session }: { path: string; session: SessionInfo }) {
  const [text, setText] = useState("");
  const [choice, setChoice] = useState("");
  const [isSending, setSending] = useState(false);
  const [hasSent, setSent] = useState(false);
  const [error, setError] = useState<ApiError>();
  const isLocked = session.provider !== null || hasSent;
  const environments = useEnvironments(!isLocked);
  // A retry has the same id, so a message whose reply was lost is not run twice.
  const id = useMemo(() => crypto.getRandomValues(new Uint32Array(3)).join("-"), [text]);

  async function send(event: Event) {
    event.preventDefault();
    if (isSending || !text.trim()) return;
    setSending(true);
    try {
      await call("POST", `${path}/messages`, { text, id, provider: (!isLocked && choice) || null });
      setText((now) => (now.startsWith(text) ? now.slice(text.length) : now));
      setSent(true);
      setError(undefined);
    } catch (thrown) {
      setError(asApiError(thrown));
    }
    setSending(false);
    refresh();
  }

  return (
    <form class="card composer" onSubmit={send}>
      <Problem error={error} />
      <textarea
        aria-label="Message"
        rows={2}
        placeholder={`Message ${session.agent}. Shift+Enter starts a new line.`}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
        }}
      />
      <div class="row">
        <Picker
          label="Environment"
          value={session.provider ?? (choice || "auto")}
          of={session.provider ? [session.provider] : environments}
          disabled={isLocked || isSending}
          onChange={setChoice}
        />
        <small class="row">
          {isLocked ? (
            <>
              <Icon name="lock" />
              Locked for this session
            </>
          ) : (
            "Where it runs. The first message locks this."
          )}
        </small>
        <button class="button primary push" disabled={!text.trim()} aria-busy={isSending}>
          Send
        </button>
      </div>
    </form>
  );
}
