import { useLayoutEffect, useState } from "preact/hooks";
import { asApiError, isSignedOut, PROOF_KEY, type ApiError } from "../api/client";
import { identify, identity } from "../api/identity";
import { BASE, navigate } from "../lib/router";
import { useStore } from "../lib/store";
import { DialogHost } from "../ui/Dialog";
import { Loading } from "../ui/States";
import { toastError, Toasts } from "../ui/Toasts";
import { Shell } from "./Shell";
import { enter, SignIn } from "./SignIn";
import { accountOf, lastAccount, rememberAccount, Switched } from "./Switched";

/** The token of a link, which must not stay in the address or the history. */
function takeToken() {
  const token = location.hash;
  if (token) navigate(location.pathname.slice(BASE.length) + location.search, true);
  return token;
}

export function App() {
  const [isStarting, setStarting] = useState(true);
  const [problem, setProblem] = useState<ApiError>();
  const me = useStore(identity);
  const hasEnded = useStore(isSignedOut);
  const [, redraw] = useState(0);
  const isSwitched = me && ![null, accountOf(me)].includes(lastAccount());

  useLayoutEffect(() => {
    if (me && !isSwitched) rememberAccount(me);
  }, [me]);

  function accept() {
    rememberAccount(me!);
    redraw((count) => count + 1);
  }

  useLayoutEffect(() => {
    async function start() {
      const token = takeToken();
      const resume = async () => localStorage.getItem(PROOF_KEY) && identify();
      try {
        await (token ? enter(token) : resume());
      } catch (thrown) {
        setProblem(asApiError(thrown));
        if (token) await resume().catch(() => {}); // A link that is opened a second time.
        if (token && identity.value) toastError(thrown);
      }
      setStarting(false);
    }
    start();
    // A link that is pasted into an open page may be someone else's, so all starts afresh.
    addEventListener("hashchange", () => location.reload());
  }, []);

  return (
    <>
      {isStarting ? (
        <Loading />
      ) : isSwitched && !hasEnded ? (
        <Switched me={me} onAccept={accept} />
      ) : me && !hasEnded ? (
        <Shell key={JSON.stringify(me)} />
      ) : (
        <SignIn problem={problem} />
      )}
      <DialogHost />
      <Toasts />
    </>
  );
}
