export interface SessionEvent {
  id: number;
  type: string;
  turn: number | null;
  text: string;
  data: Record<string, unknown>;
}

export interface Piece {
  type: string;
  text: string;
  toolId?: unknown;
  status?: string;
}

/** A message and what came of it. What happens between turns has no message. */
export interface Turn {
  key: number;
  message?: string;
  status?: string;
  pieces: Piece[];
}

const string = (value: unknown) => (typeof value === "string" ? value : undefined);

/** Gathers events into turns, since the messages of later turns come in among the replies to earlier ones. */
export class Transcript {
  turns: Turn[] = [];
  lastId = 0;
  private numbered = new Map<number, Turn>();

  add({ id, type, turn: number, text, data }: SessionEvent) {
    this.lastId = id;
    if (["update", "checkpoint"].includes(type)) return;
    const turn = this.turnOf(number, id);
    const last = turn.pieces.at(-1);
    if (type === "message") Object.assign(turn, { message: text, status: "queued" });
    else if (type === "started") turn.status = "working";
    else if (type === "ended") {
      turn.status = data.exit_code ? `exit ${data.exit_code}` : string(data.status);
      if (data.error) turn.pieces.push({ type: "error", text: `${data.error} ${data.hint ?? ""}` });
    } else if (type === "tool") {
      let call = turn.pieces.find((piece) => piece.type === "tool" && piece.toolId === data.toolCallId);
      if (!call) turn.pieces.push((call = { type, text: "Tool", toolId: data.toolCallId }));
      call.text = text || (string(data.title) ?? call.text);
      call.status = string(data.status) ?? call.status;
    } else if (last?.type === type && ["text", "stderr", "thought"].includes(type)) last.text += text;
    else turn.pieces.push({ type, text: type === "closed" ? "The session has ended." : text });
  }

  private turnOf(number: number | null, key: number) {
    const last = this.turns.at(-1);
    const known = number === null ? (last?.message ? undefined : last) : this.numbered.get(number);
    if (known) return known;
    const turn: Turn = { key, pieces: [] };
    this.turns.push(turn);
    if (number !== null) this.numbered.set(number, turn);
    return turn;
  }
}
