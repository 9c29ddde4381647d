import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";
import { None } from "./Text";

export interface Column<T> {
  /** Empty for the column of actions. */
  name: string;
  cell: (row: T) => ComponentChildren;
  width?: string;
  /** It is left out in a narrow window. */
  isMinor?: boolean;
  sortKey?: string;
}

export interface Sort {
  key: string;
  isDescending: boolean;
}

interface TableProps<T> {
  label: string;
  columns: Column<T>[];
  rows: T[];
  id: (row: T) => string | number;
  empty?: ComponentChildren;
  sort?: Sort;
  onSort?: (key: string) => void;
  onOpen?: (row: T) => void;
}

const ROW_HEIGHT = 48; // As in table.css.
const MARGIN = 12;

/** The rows in and near the window: the first, and the one after the last. */
function useVisibleRows(total: number) {
  const body = useRef<HTMLTableSectionElement>(null);
  const [first, setFirst] = useState(0);
  const [height, setHeight] = useState(innerHeight);
  useLayoutEffect(() => {
    function measure() {
      setFirst(Math.floor(-(body.current?.getBoundingClientRect().top ?? 0) / ROW_HEIGHT) - MARGIN);
      setHeight(innerHeight);
    }
    const listening = new AbortController();
    for (const name of ["scroll", "resize"]) addEventListener(name, measure, { signal: listening.signal });
    return () => listening.abort();
  }, []);
  const size = Math.ceil(height / ROW_HEIGHT) + 2 * MARGIN;
  const start = Math.max(0, Math.min(first, total - size));
  return { body, start, end: Math.min(total, start + size) };
}

const Gap = ({ rows }: { rows: number }) =>
  rows ? <tr aria-hidden="true" class="gap" style={{ height: `${rows * ROW_HEIGHT}px` }} /> : null;

export function Table<T>({ label, columns, rows, id, empty, sort, onSort, onOpen }: TableProps<T>) {
  const { body, start, end } = useVisibleRows(rows.length);
  if (!rows.length) return <div class="card">{empty}</div>;
  const classOf = (column: Column<T>) => (!column.name ? "actions" : column.isMinor ? "minor" : undefined);

  function header(column: Column<T>) {
    const { name, sortKey, width } = column;
    const order = sort && sort.key === sortKey ? (sort.isDescending ? "descending" : "ascending") : undefined;
    return (
      <th key={name} scope="col" class={classOf(column)} style={{ width }} aria-sort={order}>
        {sortKey ? (
          <button onClick={() => onSort?.(sortKey)}>
            {name}
            {order && <Icon name={order === "ascending" ? "up" : "down"} />}
          </button>
        ) : (
          name || <span class="unseen-always">Actions</span>
        )}
      </th>
    );
  }

  function cell(column: Column<T>, row: T) {
    const content = column.cell(row);
    return (
      <td key={column.name} class={classOf(column)} title={typeof content === "string" ? content : undefined}>
        {column.name && (content == null || content === "") ? <None /> : content}
      </td>
    );
  }

  function open(event: MouseEvent, row: T) {
    if (!(event.target as Element).closest("a, button") && getSelection()?.isCollapsed) onOpen?.(row);
  }

  return (
    <div class="card table">
      <table aria-label={label} aria-rowcount={rows.length + 1} class={onOpen && "opens"}>
        <thead>
          <tr>{columns.map(header)}</tr>
        </thead>
        <tbody ref={body}>
          <Gap rows={start} />
          {rows.slice(start, end).map((row, index) => (
            <tr key={id(row)} aria-rowindex={start + index + 2} onClick={(event) => open(event, row)}>
              {columns.map((column) => cell(column, row))}
            </tr>
          ))}
          <Gap rows={rows.length - end} />
        </tbody>
      </table>
    </div>
  );
}

/** Two lines in one cell. */
export const Stack = ({ children, under }: { children: ComponentChildren; under?: string | null }) => (
  <div class="stack">
    <div title={typeof children === "string" ? children : undefined}>{children}</div>
    {under && <small title={under}>{under}</small>}
  </div>
);
