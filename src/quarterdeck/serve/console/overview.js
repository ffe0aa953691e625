// Spend against the median, endings and escalations; and the comparison reports.

import { get, keepFresh, runPath } from "./lib/api.js";
import { empty, h, redraw } from "./lib/dom.js";
import { STATUSES, badge, count, dollars, number, tile, when } from "./lib/format.js";

const FAR_ABOVE = 3; // times the median

export async function overviewPage({ signal }) {
  const page = h(".overview");
  await keepFresh(signal, 5, async () => {
    const data = await get("overview");
    redraw(page, data, () => [h("h1", "Overview"), data.runs ? overview(data) : empty("No runs yet", "Spend and endings appear here after the first.")]);
  });
  return page;
}

function overview(data) {
  const n = (...statuses) => statuses.reduce((sum, status) => sum + (data.statuses[status] ?? 0), 0);
  const inDollars = Number(data.cost) > 0;
  const spend = (run) => Number(inDollars ? run.cost : run.tokens);
  const shown = (amount) => (inDollars ? dollars(amount) : count(amount, "token"));
  const median = Number(inDollars ? data.median_cost : data.median_tokens);
  const multiple = (run) => median > 0 && `${(spend(run) / median).toFixed(1)}× median`;
  const section = (title, ...body) => h("section.card", h("h2", title), body);
  const link = (run, ...end) => h("a.row", { href: `#/${runPath(run.run_id)}` }, ...end);
  const top = Math.max(...data.latest.map(spend), median) || 1;

  const chart = h(".chart", { role: "group", "aria-label": "Spend of each recent run" },
    data.latest.toReversed().map((run) => {
      const label = [shown(spend(run)), multiple(run), run.preview.slice(0, 80)].filter(Boolean).join(" · ");
      return h(median > 0 && spend(run) > FAR_ABOVE * median ? "a.high" : "a",
        { href: `#/${runPath(run.run_id)}`, title: label, "aria-label": label, tabindex: -1, "--share": spend(run) / top });
    }),
    median > 0 && h(".median", { "--share": median / top }, h("span", `median ${shown(median)}`)));

  return [
    h("p.muted", `The latest ${count(data.runs, "run")}, since ${new Date(data.since * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}.`),
    h("dl.tiles.card",
      tile("Completed", `${Math.floor((100 * n("completed")) / data.runs)}%`, count(n("completed"), "run")),
      tile("Need a person", number(n("paused", "blocked")), `${number(n("blocked"))} escalated`),
      tile("Median run", median > 0 ? (inDollars ? dollars(median) : number(median)) : "–", inDollars ? count(data.median_tokens ?? 0, "token") : "tokens"),
      tile("Total spend", inDollars ? dollars(data.cost) : number(data.tokens), inDollars ? count(data.tokens, "token") : "tokens")),
    data.latest.length > 0 && section("Spend against the median", chart,
      h("p.line.muted.legend", h("span", "One bar a run, oldest first. ", h("i"), ` over ${FAR_ABOVE}× the median of completed runs.`), h("span.end", `Highest: ${shown(top)}`))),
    h(".columns",
      section("Endings", h(".bars", Object.keys(STATUSES).filter((status) => n(status)).map((status) =>
        h(`a.bar.${status}`, { href: `#/runs?status=${status}`, "--share": n(status) / data.runs }, h("span", STATUSES[status]), h("i"), h("span", number(n(status))))))),
      section("Highest spend", data.dearest.slice(0, 5).map((run) =>
        link(run, h("span.clip", run.preview), h("small", multiple(run)), h("span", shown(spend(run))))))),
    section("Escalated and stopped", data.escalations.length ? data.escalations.map((run) =>
      link(run, h(".about", h(".clip", run.preview), h("small.clip", run.reason)), badge(run.status))) : h("p.muted", "None.")),
  ];
}

export async function reportsPage() {
  const { reports, configured } = await get("reports");
  const none = configured
    ? empty("No comparisons in the folder", "Each results folder that ", h("code", "quarterdeck compare"), " writes there appears here.")
    : empty("No reports folder", "Start the server with ", h("code", "--reports FOLDER"), " to list the results of ", h("code", "quarterdeck compare"), ".");
  return [h("h1", "Reports"), reports.length ? h(".reports", reports.map(report)) : none];
}

function report({ name, updated_at, problem, statement, suite, candidates, models, trials }) {
  const title = h(".line", h("h2", name), h("span.muted.end", when(updated_at)));
  if (problem) return h(".card", title, h("p.problem", problem));
  const href = `api/reports/${name.split("/").map(encodeURIComponent).join("/")}`;
  return h("a.row.card", { href, target: "_blank", rel: "noopener" }, title, h("p", statement),
    h(".line", h("small", [suite, candidates.join(", "), count(trials, "trial"), ...models].filter(Boolean).join(" · ")),
      h("span.end.open", "Open the report")));
}
