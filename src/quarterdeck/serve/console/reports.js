// The comparison reports in the server's folder.

import { get } from "./lib/api.js";
import { empty, fill, h, loading, notLoaded } from "./lib/dom.js";
import { count, when } from "./lib/format.js";

export function reportsPage() {
  const place = h("div", loading());
  const enter = () => get("reports").then(list, (error) => notLoaded("The reports", { message: error.message })).then((found) => fill(place, found));
  return { element: h("div", h("h1", "Reports"), place), enter };
}

function list({ reports, configured }) {
  if (reports.length) return h(".reports", reports.map(report));
  return configured
    ? empty("No comparisons in the folder", "Each results folder that ", h("code", "quarterdeck compare"), " writes there appears here.")
    : empty("No reports folder", "Start the server with ", h("code", "--reports FOLDER"), " to list the results of ", h("code", "quarterdeck compare"), ".");
}

function report({ name, updated_at, problem, statement, suite, candidates, models, trials }) {
  const title = h(".line", h("h2", name), h("span.muted.end", when(updated_at)));
  if (problem) return h(".card", title, h("p.problem", problem));
  const href = `api/reports/${name.split("/").map(encodeURIComponent).join("/")}`;
  return h("a.row.card", { href, target: "_blank", rel: "noopener" }, title, h("p", statement),
    h(".line", h("small", [suite, candidates.join(", "), count(trials, "trial"), ...models].filter(Boolean).join(" · ")),
      h("span.end.open", "Open the report")));
}
