// The list of runs, with search and filters that are kept in the URL.

import { get, keepFresh, runPath } from "../lib/api.js";
import { button, empty, h, redraw, toast } from "../lib/dom.js";
import { STATUSES, badge, dollars, number, when } from "../lib/format.js";

export async function runsPage({ me, query, signal }) {
  const seesAll = me.can("view") || me.can("approve");
  const search = h("input", { type: "search", placeholder: "Search requests and run ids", "aria-label": "Search", maxlength: 200, "data-key": "/" });
  const status = h("select", { "aria-label": "Status" }, h("option", { value: "" }, "Any status"),
    Object.entries(STATUSES).map(([value, label]) => h("option", { value }, label)));
  const origin = h("input.origin", { type: "search", placeholder: "Submitted by", "aria-label": "Submitted by" });
  const controls = Object.entries({ search, status, origin }), list = h("div");
  for (const [name, control] of controls) control.value = query.get(name) ?? "";
  const filters = () => Object.fromEntries(controls.map(([name, control]) => [name, control.value.trim()]).filter(([, v]) => v));
  let runs = [], isPaging = false, latest = 0, timer;

  async function look(after) {
    const turn = ++latest, page = await get("runs", { ...filters(), after });
    if (turn !== latest) return;
    isPaging = Boolean(after);
    runs = [...(after ? runs : []), ...page.runs];
    const isFiltered = Object.keys(filters()).length > 0;
    redraw(list, [runs, page.next, isFiltered], () => runs.length
      ? [h(".card.runs", h(".row.heads", { "aria-hidden": "true" }, ["Request", "Status", "Tokens", "Cost", "Started"].map((name) => h("span", name))), runs.map(row)),
        page.next && h("p.more", button("", "Show older runs", () => look(page.next).catch(complain)))]
      : isFiltered ? empty("No run matches", "Search looks at run ids and the first 200 characters of each request.")
      : empty("No runs yet", me.can("submit") ? h("a", { href: "#/new" }, "Send the first ticket") : "They appear here as they are submitted."));
  }

  function oninput() {
    history.replaceState(null, "", `#/runs?${new URLSearchParams(filters())}`);
    clearTimeout(timer);
    timer = setTimeout(() => look().catch(complain), 150);
  }

  await keepFresh(signal, 3, async () => isPaging || look());
  return [h("h1", "Runs"), h(".filters", { oninput }, search, status, seesAll && origin), list];
}

const complain = (error) => toast(error.message);

const row = (run) =>
  h("a.row", { href: `#/${runPath(run.run_id)}` },
    h(".about", h(".clip", run.preview || "(empty)"), h("small.clip", [run.run_id, run.origin, run.reason].filter(Boolean).join(" · "))),
    h("span", badge(run.status)), h("span.tokens", number(run.tokens)), h("span.cost", dollars(run.cost)), when(run.created_at));
