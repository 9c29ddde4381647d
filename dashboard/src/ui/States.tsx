import type { ComponentChildren, FunctionComponent } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { ApiError } from "../api/client";
import { refresh, type Resource } from "../api/resource";
import { Button } from "./Button";
import { Icon, type IconName } from "./Icon";

export const Empty = ({
  icon,
  title,
  children,
}: {
  icon?: IconName;
  title: string;
  children?: ComponentChildren;
}) => (
  <div class="empty">
    {icon && <Icon name={icon} />}
    <strong>{title}</strong>
    {children}
  </div>
);

export const Loading = () => (
  <div class="loading" role="status" aria-label="Loading">
    <i />
    <i />
    <i />
  </div>
);

export const Notice = ({ tone, children }: { tone: "bad" | "warn"; children: ComponentChildren }) => (
  <div class={`notice ${tone}`} role="alert">
    <Icon name="warning" />
    <div>{children}</div>
  </div>
);

export const Problem = ({ error }: { error?: ApiError }) =>
  error ? (
    <Notice tone="bad">
      {error.message} {error.hint}
    </Notice>
  ) : null;

export function Loaded<T>({
  from,
  retry = refresh,
  children,
}: {
  from: Resource<T>;
  retry?: () => void;
  children: (data: T) => ComponentChildren;
}) {
  if (from.data !== undefined) return <>{children(from.data)}</>;
  if (!from.error) return <Loading />;
  return (
    <Empty icon="warning" title={from.error.message}>
      <p>{from.error.hint}</p>
      <Button onClick={retry}>Try again</Button>
    </Empty>
  );
}

/** A component whose code is fetched when it is first shown. */
export function lazy<P extends object>(load: () => Promise<FunctionComponent<P>>): FunctionComponent<P> {
  let Component: FunctionComponent<P> | undefined;
  return (props) => {
    const [outcome, setOutcome] = useState<"loaded" | "failed">();
    useEffect(() => {
      load().then(
        (loaded) => {
          Component = loaded;
          setOutcome("loaded");
        },
        () => setOutcome("failed"),
      );
    }, []);
    if (Component) return <Component {...props} />;
    if (outcome !== "failed") return <Loading />;
    return (
      <Empty icon="warning" title="This part could not be loaded">
        <p>The server may be away, or have been upgraded.</p>
        <Button onClick={() => location.reload()}>Reload</Button>
      </Empty>
    );
  };
}
