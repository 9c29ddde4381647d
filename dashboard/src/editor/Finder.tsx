import { useState } from "preact/hooks";
import { query } from "../api/client";
import { useResource } from "../api/resource";
import { count } from "../lib/format";
import { fieldsOf } from "../ui/Dialog";
import { Check } from "../ui/Fields";
import { Loaded } from "../ui/States";
import { join } from "./Tree";

interface Result {
  matches: { path: string; line: number; text: string }[];
  truncated: boolean;
}

export function Finder({
  base,
  root,
  onOpen,
}: {
  base: string;
  root: string;
  onOpen: (path: string, line: number) => void;
}) {
  const [wanted, setWanted] = useState({ text: "", ignore_case: "true" });
  const result = useResource<Result>(wanted.text && `${base}/search${query({ ...wanted, path: root })}`);
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const field = fieldsOf(event.target as HTMLFormElement);
    setWanted({ text: field("text"), ignore_case: String(!field("case")) });
  }
  return (
    <>
      <form class="field aside" onSubmit={submit}>
        <input
          type="search"
          name="text"
          aria-label="Search in files"
          placeholder="Text to find, then Enter"
        />
        <Check label="Match case" name="case" />
      </form>
      {wanted.text && (
        <Loaded from={result}>
          {({ matches, truncated }) => (
            <>
              <small class="aside" role="status">
                {truncated && "The first "}
                {count(matches.length, "match", "matches")}
              </small>
              <ul class="entries matches">
                {matches.map(({ path, line, text }) => (
                  <li>
                    <button onClick={() => onOpen(join(root, path), line)}>
                      <small>
                        {path}:{line}
                      </small>
                      <code>{text.trim()}</code>
                    </button>
                  </li>
                ))}
              </ul>
            </>
          )}
        </Loaded>
      )}
    </>
  );
}
