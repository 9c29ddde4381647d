import { useEffect, useState } from "preact/hooks";
import { asApiError, type ApiError } from "../api/client";
import { signIn } from "../api/identity";
import { fieldsOf, showOnce } from "../ui/Dialog";
import { Field } from "../ui/Fields";
import { Problem } from "../ui/States";
import logo from "./logo.svg";

export const Brand = () => (
  <div class="brand">
    <img src={logo} alt="" width={26} height={26} />
    Crannog
  </div>
);

/** Takes a token, or a whole link that holds one. */
export async function enter(text: string) {
  const key = await signIn(text.trim().replace(/^.*#(token=)?/, ""));
  if (key)
    showOnce(
      "Welcome to Crannog",
      "This is your key. Keep it safe: it signs you in next time, here and with crannog login.",
      key,
    );
}

export function SignIn({ problem }: { problem?: ApiError }) {
  const [error, setError] = useState<ApiError>();
  useEffect(() => {
    document.title = "Sign in · Crannog";
    document.querySelector("input")?.focus();
  }, []);
  function submit(event: SubmitEvent) {
    event.preventDefault();
    enter(fieldsOf(event.target as HTMLFormElement)("token")).catch((thrown) => setError(asApiError(thrown)));
  }
  return (
    <main>
      <form class="card sign-in" onSubmit={submit}>
        <Brand />
        <h1>Sign in</h1>
        <Field label="Key or invitation link" name="token" type="password" required />
        <Problem error={error ?? problem} />
        <button class="button primary">Sign in</button>
        <small>
          Or run <code>crannog ui</code> for a link that signs you in. For a team's server, that is{" "}
          <code>crannog --cloud ui</code>.
        </small>
      </form>
    </main>
  );
}
