import { at, call, get } from "../api/client";
import { me } from "../api/identity";
import { now } from "../lib/clock";

export const ACCESS_NAMES = { inspect: "Inspect", write: "Web Write", desktop: "Desktop IDE" };

export interface Access {
  id: string;
  sandbox: string;
  kind: keyof typeof ACCESS_NAMES;
  member: string;
  created_at: string;
  expires_at: string;
  may_revoke: boolean;
  desktop: { vscode_url: string; ssh_command: string; setup: string } | null;
}

const WORTH_REUSING = 10 * 60_000;

export const accessesOf = (sandbox: string) => at`/v1/sandboxes/${sandbox}/accesses`;
export const pathOf = (access: Access) => accessesOf(access.sandbox) + at`/${access.id}`;
export const revoke = (access: Access) => call("DELETE", pathOf(access));

/** Takes up one that the user has, so that a reload does not leave a trail of them. */
export async function obtain(sandbox: string, kind: Access["kind"]) {
  const held = (await get<Access[]>(accessesOf(sandbox))).find(
    (each) =>
      each.kind === kind &&
      each.member === me().member &&
      Date.parse(each.expires_at) - now() > WORTH_REUSING,
  );
  return held ?? call<Access>("POST", accessesOf(sandbox), { kind });
}
