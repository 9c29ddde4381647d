import { signOut, type Me } from "../api/identity";
import { Brand } from "./SignIn";

const LAST_KEY = "crannog-last-account";

export const accountOf = (me: Me) => `${me.member} in ${me.workspace}`;

/** Whom this browser last agreed to be. Any page can send it to a link that signs it in as someone else. */
export const lastAccount = () => localStorage.getItem(LAST_KEY);

export const rememberAccount = (me: Me) => localStorage.setItem(LAST_KEY, accountOf(me));

export function Switched({ me, onAccept }: { me: Me; onAccept: () => void }) {
  return (
    <main>
      <div class="card sign-in switched">
        <Brand />
        <h1>This is another account</h1>
        <p>
          You are now signed in as <strong>{accountOf(me)}</strong>, and no longer as {lastAccount()}. If you
          did not mean to change, sign out: whoever has that account can use what you enter.
        </p>
        <button class="button primary" onClick={signOut}>
          Sign out
        </button>
        <button class="button" onClick={onAccept}>
          Continue
        </button>
      </div>
    </main>
  );
}
