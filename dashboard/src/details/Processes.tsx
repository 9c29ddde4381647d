import { useEffect, useState } from "preact/hooks";
import { asApiError, at, call, request, type ApiError } from "../api/client";
import { useResource } from "../api/resource";
import { chunks } from "../api/streams";
import { bytes, shellWord } from "../lib/format";
import type { Row } from "../sandboxes/feed";
import { Button } from "../ui/Button";
import { ConfirmButton, Dialog, openDialog } from "../ui/Dialog";
import { Empty, Loaded, Problem } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { Badge, Log, Time } from "../ui/Text";

interface Process {
  id: string;
  pid: number;
  command: string[];
  started_at: string;
  output_bytes: number;
  exit_code: number | null;
  reason: string | null;
}

const TAIL = 100_000;

const lineOf = ({ command }: Process) =>
  command.length === 3 && command[1] === "-c" ? command[2]! : command.map(shellWord).join(" ");

function Output({ sandbox, process }: { sandbox: string; process: Process }) {
  const [text, setText] = useState("");
  const [error, setError] = useState<ApiError>();
  useEffect(() => {
    const reading = new AbortController();
    const decoder = new TextDecoder();
    let tail = "";
    // A process can write faster than a page can be laid out.
    const timer = setInterval(() => setText(tail), 100);
    async function read() {
      const response = await request(
        "GET",
        at`/v1/sandboxes/${sandbox}/watched/processes/${process.id}/output?offset=${-TAIL}`,
        { signal: reading.signal },
      );
      for await (const chunk of chunks(response))
        tail = (tail + decoder.decode(chunk, { stream: true })).slice(-TAIL);
    }
    read().catch((thrown) => setError(asApiError(thrown)));
    return () => {
      reading.abort();
      clearInterval(timer);
    };
  }, []);
  return (
    <Dialog isWide title={`Output of process ${process.pid}`}>
      <code>{lineOf(process).slice(0, 400)}</code>
      {process.output_bytes > TAIL && (
        <small>
          This is the end of it. <code>crannog logs</code> has more.
        </small>
      )}
      <Log label="Output">{text || "No output."}</Log>
      <Problem error={error} />
    </Dialog>
  );
}

const stateOf = ({ exit_code, reason }: Process) =>
  exit_code === null ? (
    <Badge>running</Badge>
  ) : (
    <Badge tone={exit_code ? "bad" : "plain"}>{reason?.replaceAll("_", " ") ?? `exit ${exit_code}`}</Badge>
  );

export function Processes({ row }: { row: Row }) {
  const processes = useResource<Process[]>(
    row.status === "running" && at`/v1/sandboxes/${row.id}/watched/processes`,
    2,
  );
  if (row.status !== "running")
    return (
      <div class="card">
        <Empty icon="pause" title="It is paused">
          <p>Its processes show here while it runs.</p>
        </Empty>
      </div>
    );
  const show = (process: Process) => openDialog(<Output sandbox={row.id} process={process} />);
  const columns: Column<Process>[] = [
    { name: "Status", width: "150px", cell: stateOf },
    { name: "Command", cell: (process) => <code>{lineOf(process).slice(0, 400)}</code> },
    { name: "Pid", width: "80px", isMinor: true, cell: (process) => process.pid },
    { name: "Started", width: "110px", cell: (process) => <Time at={process.started_at} /> },
    { name: "Written", width: "90px", isMinor: true, cell: (process) => bytes(process.output_bytes) },
    {
      name: "",
      width: "130px",
      cell: (process) => (
        <>
          {process.exit_code === null && (
            <ConfirmButton
              subject={`process ${process.pid}`}
              effect="It ends at once, with all that it started."
              run={() => call("POST", at`/v1/sandboxes/${row.id}/processes/${process.id}/signal`, {})}
            >
              Kill
            </ConfirmButton>
          )}
          <Button kind="quiet" onClick={() => show(process)}>
            Output
          </Button>
        </>
      ),
    },
  ];
  return (
    <Loaded from={processes}>
      {(all) => (
        <Table
          label="Processes"
          columns={columns}
          rows={all.toReversed()}
          id={(process) => process.id}
          onOpen={show}
          empty={<Empty icon="terminal" title="No command has run lately" />}
        />
      )}
    </Loaded>
  );
}
