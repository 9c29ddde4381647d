import { at } from "../api/client";
import { useResource } from "../api/resource";
import { bytes, capital, count } from "../lib/format";
import { isoTime, type Row } from "../sandboxes/feed";
import { Link } from "../ui/Button";
import { Section } from "../ui/Page";
import { lazy, Loaded, Notice } from "../ui/States";
import { Facts, Log, moment, Time } from "../ui/Text";

const Charts = lazy(async () => (await import("./Charts")).Charts);

export interface Size {
  name: string;
  cpus: number;
  memory: number;
  disk: number;
}
interface Info {
  image: string;
  isolation: string;
  size: Size;
  agent: string | null;
  expires_at: string | null;
  shared_with: string[];
}
interface Moment {
  at: string;
  event: string;
  detail: string;
}

const EVENTS: Record<string, string> = {
  create: "Created",
  start: "Started",
  fail: "Failed",
  pause: "Paused",
  thaw: "Woken",
  hibernate: "Hibernated",
  destroy: "Destroyed",
  open: "Opened",
  revoke: "Access revoked",
};

function whatIsKept(row: Row) {
  if (row.kept === "memory") return "Its processes are frozen";
  return row.processes_kept
    ? "Its files and processes are kept on disk"
    : "Its files are kept and its processes have ended";
}

function Failure({ row }: { row: Row }) {
  const log = useResource<string>(row.may_open && at`/v1/sandboxes/${row.id}/failure-log`);
  return (
    <Section title="Why it failed">
      <Notice tone="bad">{row.failure}</Notice>
      {row.may_open ? (
        <Loaded from={log}>
          {(text) => (text ? <Log label="Log">{text}</Log> : <small>It wrote no log.</small>)}
        </Loaded>
      ) : (
        <small>Its log is for those who may open it.</small>
      )}
    </Section>
  );
}

function Timeline({ row }: { row: Row }) {
  return (
    <Section title="Timeline">
      <div class="card padded">
        <Loaded from={useResource<Moment[]>(at`/v1/sandboxes/${row.id}/timeline`, 3)}>
          {(moments) => (
            <ol class="timeline">
              {moments.toReversed().map((each) => (
                <li>
                  <strong>{EVENTS[each.event] ?? capital(each.event)}</strong>
                  <span class="faint">{each.detail}</span>
                  <time class="faint" dateTime={each.at}>
                    {moment(each.at)}
                  </time>
                </li>
              ))}
            </ol>
          )}
        </Loaded>
      </div>
    </Section>
  );
}

export function Overview({ row }: { row: Row }) {
  const { data: info } = useResource<Info>(at`/v1/sandboxes/${row.id}`, 10);
  const isAlive = row.status === "running" || row.status === "paused";
  const { conversation, initiative, ...labels } = row.used_by ?? {};
  return (
    <>
      {row.status === "failed" && <Failure row={row} />}
      {row.kept && (
        <p class="faint">{whatIsKept(row)}. The next use wakes it; looking at it here does not.</p>
      )}
      {isAlive && row.processes_lost && (
        <p class="faint">Its earlier processes were not kept. {row.processes_lost}</p>
      )}
      {info && isAlive && <Charts id={row.id} size={info.size} />}
      <div class="card padded">
        <Facts
          of={{
            Id: <code>{row.id}</code>,
            Owner: row.owner,
            Profile: row.profile,
            Provider: row.provider,
            Isolation: info?.isolation,
            Image: info?.image,
            Size: info && `${count(info.size.cpus, "CPU")}, ${bytes(info.size.memory)}`,
            Branch: row.branch,
            Conversation: conversation,
            Initiative: initiative,
            Session: row.session && <Link to={`/sessions/${row.session}`}>{row.session}</Link>,
            Agent: info?.agent,
            Labels: Object.entries(labels)
              .map((pair) => pair.join("="))
              .join(", "),
            "Shared with": info?.shared_with.join(", "),
            Created: <Time at={isoTime(row.created_at)} />,
            "Last active": <Time at={isoTime(row.last_active_at)} />,
            Expires: isAlive && info?.expires_at && <Time at={info.expires_at} />,
          }}
        />
      </div>
      <Timeline row={row} />
    </>
  );
}
