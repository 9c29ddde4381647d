import type { ComponentChildren } from "preact";
import { restartFeed, useRows, type Row } from "../sandboxes/feed";
import { Link } from "../ui/Button";
import { Empty, Loaded } from "../ui/States";

export function WithSandbox({ id, children }: { id: string; children: (row: Row) => ComponentChildren }) {
  return (
    <Loaded from={useRows()} retry={restartFeed}>
      {(rows) => {
        const row = rows.find((each) => each.id === id) ?? rows.findLast((each) => each.name === id);
        return row ? (
          children(row)
        ) : (
          <Empty icon="box" title="There is no such sandbox">
            <p>It has been destroyed, or is not yours to see.</p>
            <Link to="/sandboxes">Back to the list</Link>
          </Empty>
        );
      }}
    </Loaded>
  );
}
