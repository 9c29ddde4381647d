import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { isConnected } from "../api/client";
import { identify, me, signOut } from "../api/identity";
import { useSegments } from "../lib/router";
import { useStore } from "../lib/store";
import { theme, toggleTheme } from "../lib/theme";
import { Button, Link } from "../ui/Button";
import { closeDialog } from "../ui/Dialog";
import { Icon } from "../ui/Icon";
import { Empty, Notice } from "../ui/States";
import { Stack } from "../ui/Table";
import { usablePages } from "./pages";
import { Brand } from "./SignIn";

function Connection() {
  const isUp = useStore(isConnected);
  // This finds a server that is back, and also a role that has changed.
  useEffect(() => {
    const timer = setInterval(() => document.hidden || identify().catch(() => {}), isUp ? 30_000 : 1000);
    return () => clearInterval(timer);
  }, [isUp]);
  return isUp ? null : (
    <div class="offline">
      <Notice tone="warn">Connection lost. What you see may be out of date. Reconnecting…</Notice>
    </div>
  );
}

export function Shell() {
  const [section, id, view] = useSegments();
  const pages = usablePages();
  const page = section ? pages.find((each) => each.path === section) : pages[0];
  const main = useRef<HTMLElement>(null);
  const [crash, recover] = useErrorBoundary((error) => console.error(error));

  useLayoutEffect(() => {
    scrollTo(0, 0);
    return () => {
      recover();
      closeDialog();
      main.current?.focus({ preventScroll: true });
    };
  }, [section, id]);

  return (
    <div class="shell">
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <aside class="sidebar">
        <Brand />
        <nav aria-label="Pages">
          {pages.map((each) => (
            <Link key={each.path} to={`/${each.path}`} isCurrent={each === page}>
              <Icon name={each.icon} />
              {each.name}
            </Link>
          ))}
        </nav>
        <footer>
          <Stack under={me().is_server ? `${me().role} in ${me().workspace}` : "This machine"}>
            {me().is_server ? me().member : "Local"}
          </Stack>
          <ThemeButton />
          <Button kind="quiet" icon="leave" iconOnly="always" onClick={signOut}>
            Sign out
          </Button>
        </footer>
      </aside>
      <main ref={main} tabIndex={-1}>
        <Connection />
        {crash ? (
          <Empty icon="warning" title="This page has failed">
            <p>{String(crash)}</p>
            <Button onClick={recover}>Try again</Button>
          </Empty>
        ) : page ? (
          page.show(id, view)
        ) : (
          <Empty icon="lock" title="There is no such page for you">
            <p>It does not exist here, or your key lacks the scope that opens it.</p>
          </Empty>
        )}
      </main>
    </div>
  );
}

const ThemeButton = () => (
  <Button kind="quiet" icon="moon" iconOnly="always" onClick={toggleTheme}>
    {useStore(theme) === "dark" ? "Light theme" : "Dark theme"}
  </Button>
);
