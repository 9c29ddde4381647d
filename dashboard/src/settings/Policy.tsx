import { useState } from "preact/hooks";
import { call, get, query } from "../api/client";
import { can } from "../api/identity";
import { useResource } from "../api/resource";
import { capital, words } from "../lib/format";
import { useQuery } from "../lib/router";
import { Button } from "../ui/Button";
import { Dialog, openDialog, type Fields } from "../ui/Dialog";
import { Choice, Field, Picker, type Option } from "../ui/Fields";
import { Page, Tabs } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { Table, type Column } from "../ui/Table";
import { Badge } from "../ui/Text";
import { NetworkLog } from "./NetworkLog";
import type { Profile } from "./Profiles";

interface Rule {
  action: "allow" | "deny";
  rule: string;
  origin: string;
}
interface Info {
  preset: string;
  preset_origin: string;
  rules: Rule[];
}
interface Verdict {
  host: string;
  reason: string;
  rule: string | null;
  origin: string | null;
}

const PRESETS: Record<string, string> = {
  balanced: "Package sources, code hosts and model APIs",
  "deny-all": "Only what a rule allows",
  "allow-all": "The whole public internet",
};

function Check({ profile }: { profile: string }) {
  const [verdict, setVerdict] = useState<Verdict>();
  const check = async (field: Fields) =>
    setVerdict(await get<Verdict>(`/v1/policy/check${query({ profile, target: field("target").trim() })}`));
  return (
    <Dialog title="Check a destination" action="Check" staysOpen onSubmit={check}>
      <Field label="Host or URL" name="target" required />
      <p role="status">
        {verdict && (
          <>
            <Badge>{verdict.reason === "allowed" ? "allowed" : "blocked"}</Badge> {verdict.host}:{" "}
            {verdict.rule ? `${verdict.rule}, of ${verdict.origin}` : verdict.reason.replaceAll("-", " ")}
          </>
        )}
      </p>
    </Dialog>
  );
}

function Rules() {
  const [parameters, choose] = useQuery();
  const profile = parameters.get("profile") ?? "";
  const profiles = useResource<Profile[]>(can("sandbox.use", "profile.manage") && "/v1/profiles").data ?? [];
  const path = `/v1/policy${query({ profile })}`;
  const policy = useResource<Info>(path);
  const mayChange = can("policy.manage");
  const isOwn = ({ origin }: Rule) => origin === (profile ? `profile ${profile}` : "workspace");

  const add = () =>
    openDialog(
      <Dialog
        title="Add a rule"
        action="Add"
        onSubmit={(field) => call("PATCH", path, { [field("action")]: words(field("rules")) })}
      >
        <Field label="Hosts" name="rules" required placeholder="api.example.com, *.example.org" />
        <Choice
          label="Action"
          name="action"
          of={[
            ["allow", "Allow"],
            ["deny", "Deny"],
          ]}
          hint="It applies at once, to open connections too."
        />
      </Dialog>,
    );
  const choosePreset = (current: string) =>
    openDialog(
      <Dialog
        title="Change the preset"
        action="Change"
        onSubmit={(field) => call("PATCH", path, { preset: field("preset") })}
      >
        <Choice
          label="Preset"
          name="preset"
          initial={current}
          of={Object.entries(PRESETS).map(([name, about]) => [name, `${name}: ${about}`])}
        />
      </Dialog>,
    );

  const columns: Column<Rule>[] = [
    { name: "Action", width: "116px", cell: (rule) => <Badge>{rule.action}</Badge> },
    { name: "Rule", cell: (rule) => <code>{rule.rule}</code> },
    { name: "From", cell: (rule) => capital(rule.origin) },
    {
      name: "",
      width: "90px",
      cell: (rule) =>
        mayChange &&
        isOwn(rule) && (
          <Button kind="quiet" onClick={() => call("PATCH", path, { remove: [rule.rule] })}>
            Remove
          </Button>
        ),
    },
  ];
  return (
    <>
      <div class="row">
        <Picker
          label="Rules of"
          value={profile}
          of={[["", "The workspace"], ...profiles.map(({ name }): Option => [name, `Profile ${name}`])]}
          onChange={(profile) => choose({ profile })}
        />
        <div class="row push">
          <Button onClick={() => openDialog(<Check profile={profile} />)}>Check a destination</Button>
          {mayChange && (
            <Button kind="primary" icon="plus" onClick={add}>
              Add a rule
            </Button>
          )}
        </div>
      </div>
      <Loaded from={policy}>
        {({ preset, rules }) => (
          <>
            <div class="card padded heading">
              <div>
                <h2>Preset: {preset}</h2>
                <p>{PRESETS[preset]}.</p>
              </div>
              {mayChange && <Button onClick={() => choosePreset(preset)}>Change the preset</Button>}
            </div>
            <Table
              label="Rules"
              columns={columns}
              rows={rules.toSorted((a, b) => +isOwn(b) - +isOwn(a))}
              id={(rule) => Object.values(rule).join(" ")}
              empty={<Empty icon="globe" title="No rules" />}
            />
          </>
        )}
      </Loaded>
    </>
  );
}

export function Policy({ view }: { view?: string }) {
  const hasLog = can("sandbox.use", "sandbox.ide.access", "policy.manage");
  const showsLog = hasLog && view === "log";
  return (
    <Page title="Network policy" about="What sandboxes may reach.">
      {hasLog && (
        <Tabs links={{ Rules: "/network", Log: "/network/log" }} current={showsLog ? "Log" : "Rules"} />
      )}
      {showsLog ? <NetworkLog /> : <Rules />}
    </Page>
  );
}
