// Node.js exposes only those exports of a CommonJS module that it finds by static analysis, and only a default export
// for JSON. TypeScript also accepts `import { debounce } from "lodash"` and `import { version } from "./package.json"`,
// so such an import resolves to a facade: a generated ES module that declares the names that the importer uses.

/** Separates the URL of a facade's target from the names that the facade declares. */
const FACADE_MARKER = "?graphport-facade=";

/** An import declaration as esbuild prints it. A false match in a template literal only declares unused names. */
const IMPORT_DECLARATION = /^import (?:[\w$]+,? )?(?:\{([^}]*)\} |\* as ([\w$]+) )?from "([^"]+)"/gm;

/** An ES module that requires its own file, and exports the result as Node.js does for an imported CommonJS module. */
export const REQUIRE_WRAPPER_SOURCE = `import { createRequire } from "node:module";
const exports = createRequire(import.meta.url)(import.meta.filename);
export { exports as default, exports as "module.exports" };`;

/** Returns, for each specifier that esbuild's output `source` imports from, the export names that it uses. */
export function findImportedNames(source: string): Map<string, string[]> {
  const namesBySpecifier = new Map<string, string[]>();
  for (const [, namedImports = "", namespace, specifier = ""] of source.matchAll(IMPORT_DECLARATION)) {
    const names = namesBySpecifier.getOrInsert(specifier, []);
    names.push(...(namedImports.match(/(?<=(?:^|,)\s*)[\w$]+/g) ?? []));
    if (namespace === undefined) continue;
    const memberAccess = new RegExp(`(?<=${RegExp.escape(namespace)}\\.)[A-Za-z_$][\\w$]*`, "g");
    names.push(...(source.match(memberAccess) ?? []));
  }
  return namesBySpecifier;
}

export function toFacadeUrl(targetUrl: string, names: readonly string[]): string {
  return targetUrl + FACADE_MARKER + [...new Set(names)].filter((name) => name !== "default").join();
}

export function isFacadeUrl(url: string): boolean {
  return url.includes(FACADE_MARKER);
}

export function buildFacadeSource(facadeUrl: string): string {
  const [targetUrl = "", nameList = ""] = facadeUrl.split(FACADE_MARKER);
  const isJson = targetUrl.endsWith(".json");
  const from = `from ${JSON.stringify(targetUrl)}${isJson ? ' with { type: "json" }' : ""}`;
  const names = nameList.split(",").filter(Boolean);
  return [
    `import * as namespace ${from};`,
    `export * ${from};`,
    `const exports = (${toEsmExports})(${isJson ? '{ "module.exports": namespace.default }' : "namespace"});`,
    "export default exports.default;",
    ...names.map((name, index) => `const value${index} = exports.${name}; export { value${index} as ${name} };`),
  ].join("\n");
}

/**
 * Returns the exports of a module as TypeScript's `esModuleInterop` defines them. Facades embed this function's source
 * text, so it must not refer to any other declaration.
 */
export function toEsmExports(namespace: Readonly<Record<string, unknown>>): Readonly<Record<string, unknown>> {
  if (!("module.exports" in namespace)) return namespace;
  const moduleExports = namespace["module.exports"];
  const object = Object(moduleExports);
  if (object.__esModule && "default" in object) return object;
  // Unlike a copy, a proxy keeps getters lazy and includes inherited properties.
  return new Proxy(object, { get: (target, name) => (name === "default" ? moduleExports : target[name]) });
}
