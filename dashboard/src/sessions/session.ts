import { can, me } from "../api/identity";

export interface SessionInfo {
  id: string;
  name: string;
  agent: string;
  task: boolean;
  status: "new" | "working" | "waiting" | "idle" | "asleep" | "ended";
  provider: string | null;
  profile: string | null;
  sandbox: string | null;
  turns: number;
  queued: number;
  checkpoint_at: string | null;
  failure: string | null;
  owner: string;
  last_active_at: string;
}

const isOwn = (session: SessionInfo) => session.owner === me().member && can("sandbox.use");
export const mayOpen = (session: SessionInfo) => isOwn(session) || can("sandbox.ide.access");
export const mayManage = (session: SessionInfo) => isOwn(session) || can("sandbox.manage");
