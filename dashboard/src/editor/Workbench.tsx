import { useEffect, useMemo, useState } from "preact/hooks";
import { asApiError } from "../api/client";
import { refresh, useResource, type Resource } from "../api/resource";
import { isRefusal } from "../api/streams";
import { navigate } from "../lib/router";
import { ACCESS_NAMES, accessesOf, obtain, pathOf, revoke, type Access } from "../sandboxes/access";
import { useRows } from "../sandboxes/feed";
import { Button } from "../ui/Button";
import { Page } from "../ui/Page";
import { Loaded, Notice } from "../ui/States";
import { Badge, Time } from "../ui/Text";
import { Buffers } from "./buffers";
import { Editor } from "./Editor";

/** Says when the server no longer lists an access. */
function Watch({ access, onEnd }: { access: Access; onEnd: (id: string) => void }) {
  const { data, error } = useResource<Access[]>(accessesOf(access.sandbox), 3);
  useEffect(() => {
    if ((error && isRefusal(error)) || data?.every((each) => each.id !== access.id)) onEnd(access.id);
  }, [data, error]);
  return null;
}

/** Holds the access under which the editor works. The editor stays when that ends, or the sandbox goes. */
export function Workbench({ id, kind }: { id: string; kind: "inspect" | "write" }) {
  const row = useRows().data?.find((each) => each.id === id || each.name === id);
  const buffers = useMemo(() => new Buffers(kind === "write"), []);
  const [grant, setGrant] = useState<Resource<Access>>({});
  const [endedId, setEndedId] = useState<string>();
  const access = grant.data;
  const hasEnded = !!access && endedId === access.id;

  async function ask() {
    const data = await obtain(id, kind);
    buffers.base = pathOf(data);
    setGrant({ data });
  }
  const start = () => void ask().catch((thrown) => setGrant({ error: asApiError(thrown) }));
  useEffect(start, []);

  useEffect(() => {
    if (hasEnded) return;
    addEventListener("focus", refresh);
    return () => removeEventListener("focus", refresh);
  }, [hasEnded]);

  const leave = (held: Access) => navigate(`/sandboxes/${id}`) && revoke(held);
  const actions = access && !hasEnded && (
    <>
      <small>
        Access ends <Time at={access.expires_at} />
      </small>
      <Button onClick={() => leave(access)}>End access</Button>
    </>
  );

  return (
    <Page
      fills
      title={ACCESS_NAMES[kind]}
      parent={[`/sandboxes/${id}`, row?.name ?? "Sandbox"]}
      actions={actions}
      badge={
        <>
          {kind === "inspect" && <Badge>read-only</Badge>}
          {row && <Badge>{row.status}</Badge>}
        </>
      }
    >
      {access && !hasEnded && <Watch key={access.id} access={access} onEnd={setEndedId} />}
      {hasEnded && (
        <Notice tone="warn">
          <div class="row">
            This access has expired or been revoked. What you have open stays on this page.
            <Button onClick={ask}>Open again</Button>
          </div>
        </Notice>
      )}
      <Loaded from={grant} retry={start}>
        {(held) => (
          <Editor base={pathOf(held)} buffers={buffers} isWritable={kind === "write"} isLive={!hasEnded} />
        )}
      </Loaded>
    </Page>
  );
}
