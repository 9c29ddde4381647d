import { Store } from "./store";

const KEY = "crannog-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const preferred = () => localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");

export const theme = new Store("");

function apply() {
  document.documentElement.dataset.theme = preferred();
  theme.set(preferred());
}
apply();
system.addEventListener("change", apply);

/** Choosing what the system has goes back to following the system. */
export function toggleTheme() {
  const wantsDark = theme.value !== "dark";
  if (wantsDark === system.matches) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, wantsDark ? "dark" : "light");
  apply();
}

/** A design token's colour, for what is drawn without style sheets. */
export function colour(token: string) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${token})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const styleNonce = document.querySelector<HTMLElement>("meta[name=style-nonce]")?.nonce ?? "";
