import { can, me } from "../api/identity";
import { useResource } from "../api/resource";
import { Page } from "../ui/Page";
import { Loaded } from "../ui/States";
import { Stack, Table, type Column } from "../ui/Table";
import { Badge } from "../ui/Text";
import { Runners } from "./Runners";

export interface Provider {
  name: string;
  kind: string;
  status: string;
  is_default: boolean;
  usable: boolean;
  capabilities: string[];
  sandboxes: number;
  isolation: string;
  missing: string | null;
}

const COLUMNS: Column<Provider>[] = [
  { name: "Status", width: "116px", cell: (provider) => <Badge>{provider.status}</Badge> },
  {
    name: "Name",
    width: "200px",
    cell: (provider) => (
      <Stack under={provider.is_default ? "The default" : provider.kind}>
        <span class="name">{provider.name}</span>
      </Stack>
    ),
  },
  { name: "Isolation", width: "140px", cell: (provider) => provider.isolation },
  { name: "Sandboxes", width: "110px", cell: (provider) => provider.sandboxes },
  { name: "Open to you", width: "110px", cell: (provider) => (provider.usable ? "Yes" : "No") },
  {
    name: "Offers",
    isMinor: true,
    cell: (provider) => provider.missing ?? provider.capabilities.join(", ").replaceAll("_", " "),
  },
];

export const Providers = () => (
  <Page title="Providers" about="Where sandboxes can run.">
    <Loaded from={useResource<Provider[]>("/v1/providers", 3)}>
      {(providers) => (
        <Table label="Providers" columns={COLUMNS} rows={providers} id={(provider) => provider.name} />
      )}
    </Loaded>
    {me().is_server && can("runner.manage") && <Runners />}
  </Page>
);
