import { Store } from "../lib/store";
import { call, get, isSignedOut, PROOF_KEY, SESSION_PATH } from "./client";

export interface Me {
  member: string;
  workspace: string;
  role: string;
  scopes: string[];
  key: string | null;
  is_server: boolean;
}

export const identity = new Store<Me | null>(null);

export const me = () => identity.value!;

/** Whether the user has any one of the scopes. */
export const can = (...scopes: string[]) => scopes.some((scope) => me().scopes.includes(scope));

export async function identify() {
  const found = await get<Me>("/v1/me");
  if (JSON.stringify(found) !== JSON.stringify(identity.value)) identity.set(found);
  isSignedOut.set(false);
}

/** For an invitation, gives the key that it was traded for. */
export async function signIn(token: string) {
  const { proof, key } = await call<{ proof: string; key: string | null }>("POST", SESSION_PATH, { token });
  localStorage.setItem(PROOF_KEY, proof);
  await identify();
  return key;
}

export async function signOut() {
  await call("DELETE", SESSION_PATH);
  localStorage.removeItem(PROOF_KEY);
  location.assign("/ui/"); // Nothing that was read stays in memory.
}
