const PATHS = {
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  layers: "M12 4l9 5-9 5-9-5zM3 14.5l9 5 9-5",
  server: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 018 0v3",
  globe: "M3 12a9 9 0 1018 0 9 9 0 00-18 0h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  people: "M6 8a3 3 0 106 0 3 3 0 00-6 0M3 20a6 6 0 0112 0M16 5a3 3 0 010 6M18 15a6 6 0 013 5",
  key: "M4 15a4 4 0 108 0 4 4 0 00-8 0M11 12l8-8M16 7l3 3",
  chart: "M4 4v16h16M9 16v-4M13 16V8M17 16v-6",
  list: "M9 6h11M9 12h11M9 18h11M4.5 6h.01M4.5 12h.01M4.5 18h.01",
  eye: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0M9.5 12a2.5 2.5 0 105 0 2.5 2.5 0 00-5 0",
  pen: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  desktop: "M3 5h18v11H3zM8 20h8M12 16v4",
  pause: "M6.5 5h3.5v14H6.5zM14 5h3.5v14H14z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  refresh: "M20 4v5h-5M20 9a8.5 8.5 0 10.3 5",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  check: "M5 13l4 4L19 7",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  moon: "M20 14A8 8 0 1110 4a7 7 0 0010 10",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  right: "M9 6l6 6-6 6",
  down: "M6 9l6 6 6-6",
  up: "M6 15l6-6 6 6",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  terminal: "M5 7l5 5-5 5M12 18h7",
};

export type IconName = keyof typeof PATHS;

export const Icon = ({ name }: { name: IconName }) => (
  <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
    <path d={PATHS[name]} />
  </svg>
);
