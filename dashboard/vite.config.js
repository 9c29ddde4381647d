import { defineConfig } from "vite";

export default defineConfig({
  base: "/ui/",
  build: {
    outDir: "../src/crannog/web/static",
    emptyOutDir: true,
    assetsInlineLimit: 0, // The content security policy allows no data: URL.
    modulePreload: { polyfill: false },
    license: { fileName: "assets/licences.txt" },
  },
});
