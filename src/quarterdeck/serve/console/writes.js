// The ledger of writes, with its filters, its CSV and the freeze controls.

import { freezeControls } from "./freeze.js";
import { get, keepFresh, runPath, url } from "./lib/api.js";
import { empty, exactly, field, fill, h, rowsIn, select } from "./lib/dom.js";
import { dateTime, text } from "./lib/format.js";
import { OUTCOMES, outcomeBadge, writeHistory } from "./lib/ledger.js";
import { callerFilter, callerLinks, liveList } from "./lib/list.js";

const HEADS = ["Call", "Caller", "Approved by", "Outcome", "Time"];

export function writesPage({ me }) {
  const freezes = me.can("freeze") ? freezeControls(me) : {};
  const caller = callerFilter("runs");
  caller.box.dataset.key = "/";
  const controls = {
    from: h("input", { type: "date" }), to: h("input", { type: "date" }),
    tool: select("Tool", { "": "Any", ...Object.fromEntries(me.write_tools.map((name) => [name, name])) }),
    outcome: select("Outcome", { "": "Any", ...OUTCOMES, not_done: "Not done or failed" }),
    approved_by: h("input", { type: "search" }),
    version: h("input", { type: "search" }),
    caller: caller.box,
  };
  const labels = ["From", "To", "Tool", "Outcome", "Approved by", "Version", "Caller"];
  const opened = new Set();
  const rows = h("div"), none = h("div"), csv = h("a.button", { download: "writes.csv" }, "Download CSV");
  const table = h(".card.table.writes", { hidden: true }, h(".row.heads", { "aria-hidden": "true" }, HEADS.map((name) => h("span", name))), rows);
  const showRows = rowsIn(rows, (write) => row(write, opened)), linkCsv = () => (csv.href = url("writes.csv", inSeconds(list.filters())));
  const list = liveList({
    pageName: "writes", controls, step: 50, moreLabel: "Show older writes",
    async fetchPage(query) {
      const page = await get("writes", inSeconds(query));
      return { ...page, rows: page.writes };
    },
    draw({ rows: found, isFiltered }) {
      showRows(found);
      table.hidden = !found.length;
      fill(none, !found.length && (isFiltered ? empty("No write matches", "A caller's field, an approver's name and a version must match whole.")
        : empty("No writes yet", "Each write appears here as it begins. Refused and waiting calls do not.")));
    },
    onfilter() {
      table.hidden = true;
      fill(none);
      caller.update();
      linkCsv();
    },
  });
  const element = h("div",
    h(".page-head", h("h1", "Writes"), caller.link, h(".buttons.end", csv, freezes.offer)), freezes.element,
    h(".filters.labelled", Object.values(controls).map((control, n) => field(labels[n], control))), list.status, table, none, list.more);
  return {
    element,
    enter({ query }) {
      list.use(query);
      linkCsv();
    },
    live: (signal) => keepFresh(signal, 3, list.look),
  };
}

/** Days are the reader's own, and both ends count. */
function inSeconds({ from, to, ...rest }) {
  const start = (day, later) => {
    const date = new Date(`${day}T00:00`);
    return date.setDate(date.getDate() + later) / 1000;
  };
  return { ...rest, since: from && start(from, 0), until: to && start(to, 1) };
}

function row(write, opened) {
  const { tool, args, caller, approvers, time, run_id, erased } = write;
  const given = Object.entries(args ?? {}).slice(0, 6).map(([name, v]) => h("span.clip", h("span.muted", `${name} `), text(v).slice(0, 120)));
  const name = run_id ? h("a.cover", { href: `#/${runPath(run_id)}` }, tool) : tool;
  return h(".row",
    h(".about", exactly(h(".line.code", h("b", name), given)), erased && h("small", "The customer's data was erased")),
    h("span.clip.caller", callerLinks("writes", caller)),
    h(approvers.length ? "span.clip" : "span.clip.muted", approvers.join(", ") || "the policy"),
    h("span", outcomeBadge(write)), h("time", dateTime(time)), writeHistory(write, opened));
}
