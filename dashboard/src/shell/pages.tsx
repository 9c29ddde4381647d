import type { ComponentChildren } from "preact";
import { can, me } from "../api/identity";
import { Details } from "../details/Details";
import { List } from "../sandboxes/List";
import { Pools } from "../sandboxes/Pools";
import { Session } from "../sessions/Session";
import { Sessions } from "../sessions/Sessions";
import { Audit } from "../settings/Audit";
import { Keys } from "../settings/Keys";
import { Members } from "../settings/Members";
import { Policy } from "../settings/Policy";
import { Profiles } from "../settings/Profiles";
import { Providers } from "../settings/Providers";
import { Secrets } from "../settings/Secrets";
import { Usage } from "../settings/Usage";
import type { IconName } from "../ui/Icon";
import { lazy } from "../ui/States";

const Workbench = lazy(async () => (await import("../editor/Workbench")).Workbench);

interface Entry {
  path: string;
  name: string;
  icon: IconName;
  /** The user needs one of them. */
  scopes: string[];
  needsServer?: boolean;
  show: (id?: string, view?: string) => ComponentChildren;
}

const READ = ["sandbox.read", "sandbox.use", "sandbox.manage", "sandbox.ide.access"];

function sandboxes(id?: string, view?: string) {
  if (!id) return <List />;
  if (id === "pools") return <Pools />;
  return view === "inspect" || view === "write" ? (
    <Workbench key={id + view} id={id} kind={view} />
  ) : (
    <Details key={id} id={id} view={view} />
  );
}

const PAGES: Entry[] = [
  { path: "sandboxes", name: "Sandboxes", icon: "box", scopes: READ, show: sandboxes },
  {
    path: "sessions",
    name: "Sessions",
    icon: "chat",
    scopes: READ,
    show: (id) => (id ? <Session key={id} id={id} /> : <Sessions />),
  },
  {
    path: "profiles",
    name: "Profiles",
    icon: "layers",
    scopes: ["sandbox.use", "profile.manage"],
    show: () => <Profiles />,
  },
  { path: "providers", name: "Providers", icon: "server", scopes: READ, show: () => <Providers /> },
  {
    path: "secrets",
    name: "Secrets",
    icon: "lock",
    scopes: ["sandbox.use", "secret.manage"],
    show: () => <Secrets />,
  },
  {
    path: "network",
    name: "Network policy",
    icon: "globe",
    scopes: [...READ, "policy.manage"],
    show: (view) => <Policy view={view} />,
  },
  {
    path: "members",
    name: "Members",
    icon: "people",
    scopes: [...READ, "member.manage"],
    needsServer: true,
    show: () => <Members />,
  },
  {
    path: "keys",
    name: "Keys",
    icon: "key",
    scopes: ["key.manage", "member.manage"],
    needsServer: true,
    show: () => <Keys />,
  },
  { path: "usage", name: "Usage", icon: "chart", scopes: READ, show: () => <Usage /> },
  {
    path: "audit",
    name: "Audit log",
    icon: "list",
    scopes: ["audit.read"],
    needsServer: true,
    show: () => <Audit />,
  },
];

export const usablePages = () =>
  PAGES.filter((page) => can(...page.scopes) && (me().is_server || !page.needsServer));
