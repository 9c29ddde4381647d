import { at, call } from "../api/client";
import { me } from "../api/identity";
import { useResource } from "../api/resource";
import type { Row } from "../sandboxes/feed";
import { Button } from "../ui/Button";
import { Dialog, openDialog } from "../ui/Dialog";
import { Check, Field } from "../ui/Fields";
import { Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";

interface Port {
  port: number;
  url: string;
  public: boolean;
}

export function Ports({ row }: { row: Row }) {
  const path = at`/v1/sandboxes/${row.id}/ports`;
  const publish = () =>
    openDialog(
      <Dialog
        title="Publish a port"
        action="Publish"
        onSubmit={(field) => call("POST", path, { port: Number(field("port")), public: !!field("public") })}
      >
        <Field label="Port" name="port" type="number" placeholder="8000" required />
        {me().is_server && <Check label="Open it to anyone who has the address" name="public" />}
      </Dialog>,
    );
  const columns: Column<Port>[] = [
    { name: "Port", width: "100px", cell: (each) => each.port },
    {
      name: "Address",
      cell: ({ url }) => (
        <a href={url} target="_blank" rel="noreferrer">
          {url.split(/[?#]/)[0]}
        </a>
      ),
    },
    {
      name: "Open to",
      width: "140px",
      cell: (each) => (each.public ? "Anyone" : me().is_server ? "Its users" : "This machine"),
    },
    {
      name: "",
      width: "110px",
      cell: (each) => (
        <Button kind="quiet" onClick={() => call("DELETE", `${path}?port=${each.port}`)}>
          Unpublish
        </Button>
      ),
    },
  ];
  return (
    <Section
      title="Published ports"
      actions={
        <Button icon="plus" onClick={publish}>
          Publish a port
        </Button>
      }
    >
      <Loaded from={useResource<Port[]>(path)}>
        {(ports) => (
          <Table
            label="Ports"
            columns={columns}
            rows={ports}
            id={(each) => each.port}
            empty={
              <Empty icon="globe" title="No port is published">
                <p>Publish one to reach a server in the sandbox from your browser.</p>
              </Empty>
            }
          />
        )}
      </Loaded>
    </Section>
  );
}
