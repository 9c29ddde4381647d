import { can } from "../api/identity";
import { Actions } from "../sandboxes/Actions";
import type { Row } from "../sandboxes/feed";
import { NetworkLog } from "../settings/NetworkLog";
import { Page, Tabs } from "../ui/Page";
import { Badge } from "../ui/Text";
import { Accesses } from "./Accesses";
import { Changes } from "./Changes";
import { Overview } from "./Overview";
import { Ports } from "./Ports";
import { Processes } from "./Processes";
import { WithSandbox } from "./WithSandbox";

function viewsOf(row: Row) {
  const hasInside = row.status === "running" || row.status === "paused";
  const isOpen = hasInside && row.may_open;
  return [
    { path: "", name: "Overview", content: <Overview row={row} /> },
    { path: "processes", name: "Processes", content: isOpen && <Processes row={row} /> },
    { path: "ports", name: "Ports", content: isOpen && <Ports row={row} /> },
    { path: "changes", name: "Changed files", content: isOpen && <Changes row={row} /> },
    {
      path: "network",
      name: "Network",
      content: row.status !== "destroyed" && (row.may_open || can("policy.manage")) && (
        <NetworkLog sandbox={row.id} />
      ),
    },
    {
      path: "access",
      name: "Access",
      content: hasInside && (row.may_open || row.may_manage) && <Accesses row={row} />,
    },
  ].filter((view) => view.content);
}

export function Details({ id, view }: { id: string; view?: string }) {
  return (
    <WithSandbox id={id}>
      {(row) => {
        const views = viewsOf(row);
        const current = views.find((each) => each.path === view) ?? views[0]!;
        return (
          <Page
            title={row.name}
            parent={["/sandboxes", "Sandboxes"]}
            badge={<Badge>{row.status}</Badge>}
            actions={<Actions row={row} />}
          >
            <Tabs
              links={Object.fromEntries(views.map((each) => [each.name, `/sandboxes/${id}/${each.path}`]))}
              current={current.name}
            />
            {current.content}
          </Page>
        );
      }}
    </WithSandbox>
  );
}
