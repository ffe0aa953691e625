// Writes, approvals and spend over time; and spend against the median, endings and escalations.

import { activityChart } from "./activity.js";
import { get, keepFresh, runPath } from "./lib/api.js";
import { empty, h, loading, notLoaded, redraw } from "./lib/dom.js";
import { STATUSES, atLeast, badge, count, dateTime, dollars, noPrice, number, tile } from "./lib/format.js";

const FAR_ABOVE = 3; // times the median

export function overviewPage() {
  const chart = activityChart(), latest = h(".overview", loading());

  async function look() {
    try {
      const data = await get("overview");
      chart.element.hidden = !data.runs;
      redraw(latest, data, () => (data.runs ? overview(data) : empty("No runs yet", "Spend and endings appear here after the first.")));
    } catch (error) {
      if (latest.querySelector(".loading")) redraw(latest, null, () => notLoaded("The overview", error));
    }
  }

  function live(signal) {
    keepFresh(signal, 5, look);
    keepFresh(signal, 5, chart.look);
  }

  return { element: h(".overview", h("h1", "Overview"), chart.element, latest), live };
}

function overview(data) {
  const n = (...statuses) => statuses.reduce((sum, status) => sum + (data.standings[status] ?? 0), 0);
  const all = n(...Object.keys(STATUSES));
  const inDollars = Number(data.cost) > 0;
  const spend = (run) => Number(inDollars ? run.total_cost : run.total_tokens);
  const shown = (amount) => (inDollars ? dollars(amount) : count(amount, "token"));
  const spendOf = (run) => (inDollars ? atLeast(run.total_cost, run.unpriced_calls) : shown(spend(run)));
  const median = Number(inDollars ? data.median_cost : data.median_tokens);
  const multiple = (run) => median > 0 && `${(spend(run) / median).toFixed(1)}× median`;
  const section = (title, ...body) => h("section.card", h("h2", title), body);
  const link = (run, ...end) => h("a.row", { href: `#/${runPath(run.run_id)}` }, ...end);
  const known = (runs) => runs.filter((run) => !inDollars || run.total_cost != null);
  const top = Math.max(...known(data.latest).map(spend), median) || 1;

  const chart = h(".chart", { role: "group", "aria-label": "Spend of each recent run" },
    known(data.latest).toReversed().map((run) => {
      const label = [spendOf(run), multiple(run), run.preview.slice(0, 80)].filter(Boolean).join(" · ");
      return h(median > 0 && spend(run) > FAR_ABOVE * median ? "a.high" : "a",
        { href: `#/${runPath(run.run_id)}`, title: label, "aria-label": label, tabindex: -1, "--share": spend(run) / top });
    }),
    median > 0 && h(".median", { "--share": median / top }, h("span", `median ${shown(median)}`)));

  return [
    h("h2.since", `All ${count(all, "run")}`),
    h(".columns",
      h("dl.tiles.card",
        tile("Completed", `${Math.floor((100 * n("completed")) / all)}%`, count(n("completed"), "run")),
        tile("Need a person", number(n("paused", "blocked")), `${number(n("blocked"))} escalated`)),
      section("Endings", h(".bars", Object.keys(STATUSES).filter((status) => n(status)).map((status) =>
        h(`a.bar.${status}`, { href: `#/runs?status=${status}`, "--share": n(status) / all }, h("span", STATUSES[status]), h("i"), h("span", number(n(status)))))))),
    h("h2.since", `The latest ${count(data.runs, "run")}`, h("small", ` since ${dateTime(data.since)}`)),
    h(".columns",
      h("dl.tiles.card",
        tile("Median run", median > 0 ? (inDollars ? dollars(median) : number(median)) : "–", inDollars ? count(data.median_tokens ?? 0, "token") : "tokens"),
        tile("Total spend", inDollars ? atLeast(data.cost, data.unpriced_calls) : number(data.tokens),
          inDollars ? [count(data.tokens, "token"), noPrice(data.unpriced_calls)].filter(Boolean).join("; ") : "tokens")),
      section("Highest spend", known(data.dearest).slice(0, 5).map((run) =>
        link(run, h("span.clip", run.preview), h("small", multiple(run)), h("span", spendOf(run)))))),
    data.latest.length > 0 && section("Spend against the median", chart,
      h("p.line.muted.legend", h("span", "One bar a run, oldest first. ", h("i"), ` over ${FAR_ABOVE}× the median of completed runs.`), h("span.end", `Highest: ${shown(top)}`))),
    section("Escalated and stopped", data.escalations.length ? data.escalations.map((run) =>
      link(run, h(".about", h(".clip", run.preview), h("small.clip", run.reason)), badge(run.status))) : h("p.muted", "None.")),
  ];
}
