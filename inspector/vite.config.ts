import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { defineConfig, type Plugin } from "vite";

/** Compresses each asset at build time, so that the server does not compress per request. */
const gzipPlugin: Plugin = {
  name: "gzip",
  writeBundle({ dir: outputDirectory = "" }, bundle) {
    for (const fileName of Object.keys(bundle)) {
      if (!fileName.startsWith("assets/")) continue;
      const path = join(outputDirectory, fileName);
      writeFileSync(`${path}.gz`, gzipSync(readFileSync(path), { level: 9 }));
    }
  },
};

export default defineConfig({
  // Relative, so that the page works under any path prefix.
  base: "./",
  logLevel: "warn",
  plugins: [gzipPlugin],
  build: {
    outDir: "../dist/ui",
    emptyOutDir: true,
    target: "es2023",
    // The first versions that support light-dark(), which the themes require.
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    license: { fileName: "LICENSES.md" },
    chunkSizeWarningLimit: 1000,
    // React libraries contain "use client" directives, which apply only to server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
});
