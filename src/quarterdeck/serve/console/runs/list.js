// The list of runs.

import { keepFresh, runPath } from "../lib/api.js";
import { empty, fill, h, rowsIn, select } from "../lib/dom.js";
import { STATUSES, atLeast, badge, count, noPrice, number, when } from "../lib/format.js";
import { callerFilter, callerLinks, liveList, pagesOf, searchBox } from "../lib/list.js";

const HEADS = ["Request", "Caller", "Status", "Tokens", "Cost", "Started"], SPEND = ["Tokens", "Cost"];

export function runsPage({ me }) {
  const caller = callerFilter("writes"), fetchRuns = pagesOf("runs", "runs");
  const controls = {
    search: searchBox("Search messages, callers and run ids"),
    caller: caller.box,
    status: select("Status", { "": "Any status", ...STATUSES }),
    ...(me.isStaff && { origin: h("input", { type: "search", placeholder: "Submitted by", "aria-label": "Submitted by" }) }),
  };
  const rows = h("div"), none = h("div"), total = h("span.muted.total", { role: "status" }), showRows = rowsIn(rows, row);
  const table = h(".card.table.runs", { hidden: true }, h(".row.heads", { "aria-hidden": "true" }, HEADS.map((name) => h("span", (me.isStaff || !SPEND.includes(name)) && name))), rows);
  const list = liveList({
    pageName: "runs", controls, step: 50, moreLabel: "Show older runs",
    fetchPage: ({ status, ...query }) => fetchRuns({ ...query, standing: status }),
    draw(page) {
      showRows(page.rows);
      table.hidden = !page.rows.length;
      if (page.total !== null && total.textContent !== count(page.total, "run")) fill(total, count(page.total, "run"));
      fill(none, !page.rows.length && (page.isFiltered ? empty("No run matches", "Search looks at callers, run ids and the first 4,000 characters of each message. A caller's field must match whole.")
        : empty("No runs yet", me.sends ? h("a", { href: "#/new" }, "Send the first ticket") : "They appear here as they are submitted.")));
    },
    onfilter() {
      table.hidden = true;
      showRows([]);
      fill(none);
      fill(total);
      caller.update();
    },
  });
  return {
    element: h("div", h(".page-head", h("h1", "Runs"), total, me.isStaff && caller.link), h(".filters", Object.values(controls)), list.status, table, none, list.more),
    enter: ({ query }) => list.use(query),
    live: (signal) => keepFresh(signal, 3, list.look),
  };
}

const row = (run) =>
  h(".row",
    h(".about", h("a.cover.clip", { href: `#/${runPath(run.run_id)}` }, run.preview || "(empty)"),
      h("small.clip", [run.run_id, run.origin, run.reason].filter(Boolean).join(" · "))),
    h("span.clip.caller", callerLinks("runs", run.caller)), h("span", badge(run.standing)),
    h("span.tokens", "total_tokens" in run && number(run.total_tokens)),
    h("span.cost", { title: noPrice(run.unpriced_calls) }, "total_cost" in run && atLeast(run.total_cost, run.unpriced_calls)), when(run.created_at));
