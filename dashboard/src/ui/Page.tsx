import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { Link } from "./Button";

interface Heading {
  title: string;
  about?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}
interface PageProps extends Heading {
  parent?: [to: string, name: string];
  badge?: ComponentChildren;
  fills?: boolean;
}

export function Page({ title, about, actions, parent, badge, fills, children }: PageProps) {
  useEffect(() => void (document.title = `${title} · Crannog`), [title]);
  return (
    <div class={fills ? "page fills" : "page"}>
      <header class="heading">
        <div>
          <div class="title">
            {parent && (
              <Link class="crumb" to={parent[0]}>
                {parent[1]}
              </Link>
            )}
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <p>{about}</p>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </div>
  );
}

export const Section = ({ title, about, actions, children }: Heading) => (
  <section aria-label={title}>
    <header class="heading">
      <div>
        <h2>{title}</h2>
        {about && <p>{about}</p>}
      </div>
      <div class="row">{actions}</div>
    </header>
    {children}
  </section>
);

export const Tabs = ({ links, current }: { links: Record<string, string>; current: string }) => (
  <nav class="tabs" aria-label="Views">
    {Object.entries(links).map(([name, to]) => (
      <Link key={name} to={to} isCurrent={name === current}>
        {name}
      </Link>
    ))}
  </nav>
);
