// What waits for a person: the list, and beside it the chosen item.

import { get, keepFresh, news } from "../lib/api.js";
import { caseCard } from "./card.js";
import { empty, fill, h, redraw } from "../lib/dom.js";
import { KINDS, badge, count, isRecord, text, when } from "../lib/format.js";

const SHOWN = 200;

export async function inboxPage({ me, id, signal, showWaiting }) {
  const list = h("nav.queue", { "aria-label": "Waiting" }), pane = h(".pane"), page = h(".inbox");
  let items = [], more = false, escalated = "", chosen = null, card = null;

  // The item in view never changes by itself, or a click meant for one could land on another.
  async function choose(itemId, isPicked) {
    chosen = itemId;
    page.classList.toggle("picked", isPicked);
    drawList();
    const found = itemId && (await get(`pending/${encodeURIComponent(itemId)}`));
    if (chosen !== itemId || signal.aborted) return;
    card = found && caseCard(found, me, { withRun: true });
    fill(pane, found && h("a.back", { href: "#/inbox", onclick: showList }, "← Inbox"), card || allClear(me));
    if (isPicked) history.replaceState(null, "", `#/inbox/${encodeURIComponent(itemId)}`);
  }

  function showList(event) {
    event.preventDefault();
    page.classList.remove("picked");
    history.replaceState(null, "", "#/inbox");
  }

  function drawList() {
    page.classList.toggle("clear", !items.length);
    redraw(list, [items, chosen, escalated], () => [
      h("h1", "Inbox"),
      items.map((item) => row(item, item.id === chosen, (event) => {
        if (event.ctrlKey || event.metaKey) return;
        event.preventDefault();
        if (!page.classList.contains("picked")) history.pushState(null, "", event.currentTarget.href); // so Back shows the list
        choose(item.id, true).then(() => scrollTo(0, 0), () => {});
      })),
      more && h("p.muted", `These are the oldest ${SHOWN}. More follow as you decide.`),
      escalated && h("a.escalated", { href: "#/runs?status=blocked" }, `${escalated} to look at`),
    ]);
  }

  async function look() {
    const [found, blocked] = await Promise.all([get("pending", { limit: SHOWN }), get("runs", { status: "blocked", limit: 20 })]);
    escalated = blocked.runs.length ? `${blocked.next ? "Over " : ""}${count(blocked.runs.length, "escalated run")}` : "";
    showWaiting(found);
    [items, more] = [found.pending, Boolean(found.next)];
    drawList();
    if (!chosen) await choose(id || (items[0]?.id ?? null), Boolean(id));
    else if (!items.some((item) => item.id === chosen)) await card?.recheck();
  }

  news.addEventListener("decided", async ({ detail: decided }) => {
    const place = Math.max(items.findIndex((item) => item.id === decided), 0);
    items = items.filter((item) => item.id !== decided);
    showWaiting({ pending: items, next: more });
    const next = (items[place] ?? items.at(-1))?.id ?? null;
    id = "";
    if (!next) history.replaceState(null, "", "#/inbox");
    await choose(next, Boolean(next) && page.classList.contains("picked"));
    scrollTo(0, 0);
    document.getElementById("page").focus({ preventScroll: true });
  }, { signal });

  await keepFresh(signal, 2, look);
  page.append(list, pane);
  return page;
}

function row(item, isChosen, onclick) {
  const args = isRecord(item.args) ? Object.entries(item.args).map(([name, v]) => `${name} ${text(v).slice(0, 60)}`).join(" · ") : "";
  return h("a.row", { href: `#/inbox/${item.id}`, "aria-current": isChosen && "true", onclick },
    h(".line", h("b", item.tool ?? KINDS[item.kind]), item.kind === "in_doubt" && badge(item.kind), when(item.created_at)),
    args && h(".code.clip", args),
    h(".muted.clip", item.reason.slice(0, 200)));
}

const allClear = (me) =>
  empty("Nothing to decide", "Approvals, writes in doubt and questions appear here as they arise. ",
    me.can("submit") && h("a", { href: "#/new" }, "Send a ticket"));
