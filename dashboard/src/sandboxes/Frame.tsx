import type { ComponentChildren } from "preact";
import { Page, Tabs } from "../ui/Page";

const TABS = { Sandboxes: "/sandboxes", "Warm pools": "/sandboxes/pools" };

export const Frame = ({ tab, children }: { tab: keyof typeof TABS; children: ComponentChildren }) => (
  <Page title="Sandboxes">
    <Tabs links={TABS} current={tab} />
    {children}
  </Page>
);
