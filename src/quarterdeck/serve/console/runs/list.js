// The list of runs.

import { keepFresh, runPath } from "../lib/api.js";
import { empty, fill, h, rowsIn, select } from "../lib/dom.js";
import { STATUSES, badge, callerName, count, dollars, number, when } from "../lib/format.js";
import { liveList, pagesOf, searchBox } from "../lib/list.js";

const HEADS = ["Request", "Caller", "Status", "Tokens", "Cost", "Started"], SPEND = ["Tokens", "Cost"];

export function runsPage({ me }) {
  const controls = {
    search: searchBox("Search requests, callers and run ids"),
    status: select("Status", { "": "Any status", ...STATUSES }),
    ...(me.isStaff && { origin: h("input", { type: "search", placeholder: "Submitted by", "aria-label": "Submitted by" }) }),
  };
  const rows = h("div"), none = h("div"), total = h("span.muted.total", { role: "status" }), showRows = rowsIn(rows, row);
  const table = h(".card.table.runs", { hidden: true }, h(".row.heads", { "aria-hidden": "true" }, HEADS.map((name) => h("span", (me.isStaff || !SPEND.includes(name)) && name))), rows);
  const list = liveList({
    pageName: "runs", controls, step: 50, moreLabel: "Show older runs", fetchPage: pagesOf("runs", "runs"),
    draw(page) {
      showRows(page.rows);
      table.hidden = !page.rows.length;
      if (page.total !== null && total.textContent !== count(page.total, "run")) fill(total, count(page.total, "run"));
      fill(none, !page.rows.length && (page.isFiltered ? empty("No run matches", "Search looks at callers, run ids and the first 200 characters of each request.")
        : empty("No runs yet", me.sends ? h("a", { href: "#/new" }, "Send the first ticket") : "They appear here as they are submitted.")));
    },
    onfilter() {
      table.hidden = true;
      showRows([]);
      fill(none);
      fill(total);
    },
  });
  return {
    element: h("div", h(".page-head", h("h1", "Runs"), total), h(".filters", Object.values(controls)), list.status, table, none, list.more),
    enter: ({ query }) => list.use(query),
    live: (signal) => keepFresh(signal, 3, list.look),
  };
}

const row = (run) =>
  h("a.row", { href: `#/${runPath(run.run_id)}` },
    h(".about", h(".clip", run.preview || "(empty)"), h("small.clip", [run.run_id, run.origin, run.reason].filter(Boolean).join(" · "))),
    h("span.clip.caller", callerName(run.caller).slice(0, 200)), h("span", badge(run.status)),
    h("span.tokens", "total_tokens" in run && number(run.total_tokens)), h("span.cost", "total_cost" in run && dollars(run.total_cost)), when(run.created_at));
