import { useState } from "preact/hooks";
import { query } from "../api/client";
import { useResource } from "../api/resource";
import { Icon } from "../ui/Icon";
import { Loading } from "../ui/States";

interface Entry {
  path: string;
  name: string;
  type: "file" | "directory" | "symlink" | "other";
  target: string | null;
}
interface TreeProps {
  base: string;
  path: string;
  current?: string;
  onOpen: (path: string) => void;
}

const PAGE = 300;

export const join = (directory: string, name: string) => `${directory.replace(/\/$/, "")}/${name}`;

function Node({ entry, ...tree }: TreeProps & { entry: Entry }) {
  const [isExpanded, setExpanded] = useState(false);
  const path = join(tree.path, entry.name);
  const isFolder = entry.type === "directory";
  return (
    <li>
      <button
        title={entry.target ? `Link to ${entry.target}` : entry.name}
        aria-expanded={isFolder ? isExpanded : undefined}
        aria-current={path === tree.current}
        onClick={() => (isFolder ? setExpanded(!isExpanded) : tree.onOpen(path))}
      >
        <Icon name={isFolder ? (isExpanded ? "down" : "right") : "file"} />
        <span>{entry.name}</span>
      </button>
      {isExpanded && <Tree {...tree} path={path} />}
    </li>
  );
}

export function Tree(props: TreeProps) {
  const { data, error } = useResource<Entry[]>(`${props.base}/tree${query({ path: props.path })}`);
  const [limit, setLimit] = useState(PAGE);
  if (!data) return error ? <small class="aside">{error.message}</small> : <Loading />;
  if (!data.length) return <small class="aside">This folder is empty.</small>;
  const entries = data.toSorted(
    (a, b) => +(b.type === "directory") - +(a.type === "directory") || a.name.localeCompare(b.name),
  );
  return (
    <ul class="entries">
      {entries.slice(0, limit).map((entry) => (
        <Node key={entry.name} {...props} entry={entry} />
      ))}
      {entries.length > limit && (
        <li>
          <button onClick={() => setLimit(limit + PAGE)}>Show more of {entries.length}</button>
        </li>
      )}
    </ul>
  );
}
