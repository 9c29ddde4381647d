import { at, call } from "../api/client";
import { useResource } from "../api/resource";
import { navigate } from "../lib/router";
import { useRows } from "../sandboxes/feed";
import { Button, Link } from "../ui/Button";
import { ConfirmButton } from "../ui/Dialog";
import { Page } from "../ui/Page";
import { Empty, Loaded, Notice } from "../ui/States";
import { Badge, Facts, Time } from "../ui/Text";
import { Composer } from "./Composer";
import { Conversation } from "./Conversation";
import { mayManage, mayOpen, type SessionInfo } from "./session";

function Binding({ session }: { session: SessionInfo }) {
  const sandbox = useRows().data?.find((row) => row.id === session.sandbox);
  return (
    <div class="card padded binding">
      <Facts
        of={{
          Environment: session.provider ?? "Not chosen yet",
          Sandbox: sandbox ? (
            <Link to={`/sandboxes/${sandbox.id}`} title={sandbox.name}>
              <Badge>{sandbox.status}</Badge> Details
            </Link>
          ) : (
            "None"
          ),
          Agent: session.agent,
          Profile: session.profile,
          Owner: session.owner,
          Checkpoint: <Time at={session.checkpoint_at} />,
        }}
      />
    </div>
  );
}

export function Session({ id }: { id: string }) {
  const path = at`/v1/sessions/${id}`;
  return (
    <Loaded from={useResource<SessionInfo>(path, 1)}>
      {(session) => {
        const actions = mayManage(session) && (
          <>
            {["working", "waiting"].includes(session.status) && (
              <Button onClick={() => call("POST", `${path}/cancel`)}>Stop</Button>
            )}
            {session.status !== "ended" && (
              <ConfirmButton
                subject={session.name}
                effect="It takes no more messages. The conversation stays, and its files stay as a snapshot."
                run={() => call("POST", `${path}/end`)}
              >
                End
              </ConfirmButton>
            )}
            <ConfirmButton
              subject={session.name}
              effect="The conversation, its sandbox and its checkpoint all go. This cannot be undone."
              run={() => call("DELETE", path).then(() => navigate("/sessions"))}
            >
              Delete
            </ConfirmButton>
          </>
        );
        return (
          <Page
            fills
            title={session.name}
            parent={["/sessions", "Sessions"]}
            badge={<Badge>{session.status}</Badge>}
            actions={actions}
          >
            <Binding session={session} />
            {session.failure && <Notice tone="warn">The last checkpoint failed. {session.failure}</Notice>}
            {mayOpen(session) ? (
              <>
                <Conversation path={path} agent={session.agent} isEmpty={session.status === "new"} />
                {session.status !== "ended" && !session.task && <Composer path={path} session={session} />}
              </>
            ) : (
              <Empty icon="lock" title={`This conversation is for ${session.owner}`}>
                <p>Others need the scope sandbox.ide.access to read it.</p>
              </Empty>
            )}
          </Page>
        );
      }}
    </Loaded>
  );
}
