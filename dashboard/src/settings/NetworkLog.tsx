import { useState } from "preact/hooks";
import { at, call, query } from "../api/client";
import { can } from "../api/identity";
import { refresh, useResource } from "../api/resource";
import { Button, Link } from "../ui/Button";
import { Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge, Time } from "../ui/Text";
import { toast } from "../ui/Toasts";

interface Attempt {
  host: string;
  port: number | null;
  reason: string;
  rule: string | null;
  origin: string | null;
  detail: string;
  missing: string[];
  count: number;
  last_seen: string;
  sandbox: string;
}

const targetOf = ({ host, port }: Attempt) => (port ? `${host}:${port}` : host);
const idOf = (attempt: Attempt) =>
  [attempt.sandbox, targetOf(attempt), attempt.reason, attempt.rule, attempt.detail].join(" ");

function why({ reason, rule, origin, detail }: Attempt) {
  if (reason === "not-allowed") return "No rule allows it";
  return rule ? `${rule}, of ${origin}` : detail || origin || reason.replaceAll("-", " ");
}

/** Of one sandbox, or of all. Reading it is audited, so it is read when asked for and not on a timer. */
export function NetworkLog({ sandbox }: { sandbox?: string }) {
  const [allowed, setAllowed] = useState<string[]>([]);

  async function allow(attempt: Attempt) {
    await call("PATCH", `/v1/policy${query({ sandbox })}`, {
      allow: attempt.missing,
    });
    setAllowed((old) => [...old, idOf(attempt)]);
    toast(`Allowed ${attempt.missing.join(", ")}, for that sandbox only.`);
  }

  function action(attempt: Attempt) {
    // The whole log has only names, and a name may be another sandbox's by now.
    if (!sandbox)
      return (
        attempt.missing.length > 0 && (
          <Link class="button quiet" to={at`/sandboxes/${attempt.sandbox}/network`}>
            Review
          </Link>
        )
      );
    if (allowed.includes(idOf(attempt))) return <small>Now allowed </small>;
    return (
      attempt.missing.length > 0 &&
      can("policy.manage") && (
        <Button icon="check" onClick={() => allow(attempt)}>
          Allow
        </Button>
      )
    );
  }

  const columns: Column<Attempt>[] = [
    {
      name: "Outcome",
      width: "130px",
      cell: ({ reason }) => (
        <Badge>{reason === "allowed" || reason === "unreachable" ? reason : "blocked"}</Badge>
      ),
    },
    {
      name: "Host",
      cell: (attempt) => <Stack under={sandbox ? "" : attempt.sandbox}>{targetOf(attempt)}</Stack>,
    },
    { name: "Why", isMinor: true, cell: why },
    { name: "Times", width: "70px", cell: (attempt) => attempt.count },
    { name: "Last", width: "100px", cell: (attempt) => <Time at={attempt.last_seen} /> },
    { name: "", width: "110px", cell: action },
  ];
  return (
    <Section
      title="Network log"
      actions={
        <Button icon="refresh" onClick={refresh}>
          Refresh
        </Button>
      }
    >
      <Loaded from={useResource<Attempt[]>(`/v1/policy/log${query({ sandbox })}`)}>
        {(attempts) => (
          <Table
            label="Network log"
            columns={columns}
            rows={attempts.toReversed()}
            id={idOf}
            empty={<Empty icon="globe" title="No connection has been tried" />}
          />
        )}
      </Loaded>
    </Section>
  );
}
