// The MCP conformance tool, on Node 20 too. It imports `fs.globSync`, which came in Node 22, but
// only its command for grading SDKs calls it.
import { register } from "node:module";

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
const fs = asModule(`export * from "node:fs"; export const globSync = undefined;`);
register(
  asModule(`export const resolve = (name, context, next) =>
    next(name === "fs" && context.parentURL.includes("/conformance/") ? "${fs}" : name, context);`),
);
await import("./node_modules/@modelcontextprotocol/conformance/dist/index.js");
