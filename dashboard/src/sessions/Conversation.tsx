import { useEffect, useMemo, useState } from "preact/hooks";
import type { ApiError } from "../api/client";
import { jsonLines, keepReading } from "../api/streams";
import { plain } from "../lib/format";
import { Button } from "../ui/Button";
import { Icon } from "../ui/Icon";
import { Empty, Loading, Notice, Problem } from "../ui/States";
import { Badge, useTail } from "../ui/Text";
import { Transcript, type Piece, type SessionEvent } from "./transcript";

const TURNS_AT_ONCE = 50;
const LONGEST_PIECE = 100_000;

function Said({ piece: { type, text, status } }: { piece: Piece }) {
  const shown =
    text.length > LONGEST_PIECE
      ? `[The start is left out. crannog session events has it all.]\n${text.slice(-LONGEST_PIECE)}`
      : text;
  if (type === "error") return <Notice tone="bad">{shown}</Notice>;
  if (type === "thought")
    return (
      <details class="faint">
        <summary>Thinking</summary>
        <div class="said">{shown}</div>
      </details>
    );
  if (type === "tool")
    return (
      <small class="row">
        <Icon name="terminal" />
        {shown}
        {status && <Badge>{status.replace("_", " ")}</Badge>}
      </small>
    );
  return type === "text" || type === "stderr" ? (
    <div class={`said ${type}`}>{plain(shown).trimEnd()}</div>
  ) : (
    <small>{shown}</small>
  );
}

export function Conversation({ path, agent, isEmpty }: { path: string; agent: string; isEmpty: boolean }) {
  const transcript = useMemo(() => new Transcript(), []);
  const [, setLastId] = useState(0);
  const [error, setError] = useState<ApiError>();
  const [limit, setLimit] = useState(TURNS_AT_ONCE);

  useEffect(
    () =>
      keepReading(async (signal) => {
        for await (const events of jsonLines<SessionEvent>(
          `${path}/events?follow=true&after=${transcript.lastId}`,
          signal,
        )) {
          for (const event of events) transcript.add(event);
          setLastId(transcript.lastId);
          setError(undefined);
        }
      }, setError),
    [],
  );

  const { turns } = transcript;
  return (
    <div
      class={agent === "shell" ? "conversation of-shell" : "conversation"}
      ref={useTail<HTMLDivElement>()}
      role="log"
      aria-label="Conversation"
      tabIndex={0}
    >
      {!turns.length && !isEmpty && !error && <Loading />}
      {!turns.length && isEmpty && (
        <Empty icon="chat" title="Nothing has been said yet">
          <p>Choose where it runs, and send the first message.</p>
        </Empty>
      )}
      {turns.length > limit && (
        <Button onClick={() => setLimit(limit + TURNS_AT_ONCE)}>Show earlier turns</Button>
      )}
      {turns.slice(-limit).map(({ key, message, status, pieces }) => (
        <article key={key}>
          {message && <div class="said message">{message}</div>}
          {pieces.map((piece) => (
            <Said piece={piece} />
          ))}
          {status && status !== "completed" && (
            <Badge tone={status.startsWith("exit") ? "bad" : undefined}>{status}</Badge>
          )}
          {status === "completed" && !pieces.length && <small>Done, with no output.</small>}
        </article>
      ))}
      <Problem error={error?.status ? error : undefined} />
    </div>
  );
}
