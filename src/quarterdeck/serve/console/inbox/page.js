// What waits for a person: the list, the chosen item, and the decisions made so far.

import { get, itemPath, keepFresh, news } from "../lib/api.js";
import { empty, fill, h, loading, notLoaded, redraw, rowsIn, select } from "../lib/dom.js";
import { KINDS, count, number, sumText } from "../lib/format.js";
import { doze, hushIfTypingIn } from "../lib/keys.js";
import { liveList, pagesOf, searchBox } from "../lib/list.js";
import { caseCard } from "./card.js";
import { decisionsOf } from "./decisions.js";
import { decidedList, queueRow } from "./rows.js";

const SORTS = { "": "Oldest first", newest: "Newest first", amount: "Largest amount", expiry: "Expires soonest" };
const LOADED_AHEAD = 2, CARDS_KEPT = 30, MOST_SUMS = 4;
const hashOf = (id) => (id ? `#/inbox/${encodeURIComponent(id)}` : "#/inbox");

export function inboxPage({ me, showWaiting }) {
  const controls = {
    search: searchBox("Search the inbox"), kind: select("Kind", { "": "Any kind", ...KINDS }), tool: select("Tool", { "": "Any tool" }),
    sort: select("Sort", SORTS), ...(me.can("approve") && { mine: select("Who can decide", { "": "For anyone", true: "For me" }) }),
  };
  const list = liveList({
    pageName: "inbox", controls, step: 100, moreLabel: "Show more", fetchPage: pagesOf("inbox", "items"), draw: take,
    onfilter() {
      [page, rows, located] = [null, [], null];
      choose(null, false);
    },
  });
  const rowList = h("nav.rows", { "aria-label": "Waiting" }), totals = h("p.totals.muted"), place = h("div"), whereabouts = h(".whereabouts");
  const decided = decidedList(me), decisions = decisionsOf(me), cards = new Map();
  const queue = h(".queue", h("h1", "Inbox"), h(".filters", Object.values(controls)), totals, h(".scroller", list.status, rowList, list.more));
  const element = h(".inbox", queue, h(".pane", whereabouts, place), decided.element);
  const showRows = rowsIn(rowList, (row) => queueRow(row, hashOf(row.item.id), pick));
  let page = null, rows = [], chosen = null, located = null, listScroll = 0;

  // A decision takes its item out of the list at once. It comes back if it could not be sent.
  function isDecided({ item }) {
    const mine = decisions.get(item.id);
    return Boolean(mine) && mine.state !== "unsent" && !(page.askedAt > mine.endedAt);
  }
  const listed = () => rows.filter((row) => row.item.id === chosen || !(row.isGone || isDecided(row)));
  const position = (id) => listed().findIndex((row) => row.item.id === id);
  const isPicked = () => element.classList.contains("picked");

  function take(latest) {
    const before = listed(), at = position(chosen), ids = latest.rows.map((row) => row.item.id);
    [page, rows] = [latest, [...latest.rows]];
    if (at >= 0 && !ids.includes(chosen)) { // it keeps its place, so that j and k go on from there
      const above = before.slice(0, at).findLast((row) => ids.includes(row.item.id));
      rows.splice(ids.indexOf(above?.item.id) + 1, 0, { ...before[at], isGone: true });
    }
    const known = [...controls.tool.options].map((option) => option.value);
    controls.tool.append(...page.tools.filter((tool) => !known.includes(tool)).map((tool) => h("option", { value: tool }, tool)));
    if (!chosen) return choose(listed()[0]?.item.id ?? null, false);
    draw();
    if (at < 0) showPlace();
  }

  /** Bring the chosen item's row into view. If a link led past the rows that are loaded, load up to it. */
  async function showPlace() {
    if (queue.checkVisibility()) rowList.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
    if (!chosen || !page?.next || position(chosen) >= 0 || located === chosen) return;
    located = chosen;
    try {
      const { position: before } = await get("inbox", { ...list.filters(), limit: 0, locate: chosen });
      if (before !== null) list.showAtLeast(before + 1 + LOADED_AHEAD);
    } catch {
      located = null; // the list's next reading tries again
    }
  }

  // The highlight and the card change together, and no reply takes away a card that is shown.
  function choose(id, picked) {
    chosen = id;
    element.classList.toggle("picked", picked && id !== null);
    if (id && position(id) >= 0) cardOf(listed()[position(id)].item);
    showCard();
    draw();
    refresh();
    showPlace();
  }

  function cardOf(item, found) {
    const card = cards.get(item.id) ?? caseCard(item, me, { withRun: true, ondecide: moveOn, found });
    cards.delete(item.id);
    cards.set(item.id, card);
    for (const id of [...cards.keys()].slice(0, -CARDS_KEPT)) if (id !== chosen) cards.delete(id);
    return card;
  }

  function showCard() {
    const card = cards.get(chosen);
    if (card && card.element.parentNode === place) return;
    fill(place, card?.element ?? (chosen ? loading() : page && nothing(me, page)));
    card?.draw();
    doze(place);
  }

  /** Keep the chosen card up to date, and have the next ones ready. */
  async function refresh() {
    const id = chosen, at = position(id);
    if (!id) return;
    if (cards.has(id)) cards.get(id).refresh();
    else await open(id);
    for (const { item } of at < 0 ? [] : listed().slice(at + 1, at + 1 + LOADED_AHEAD)) if (!cards.has(item.id)) cardOf(item).refresh();
  }

  /** Load an item that a link names. */
  async function open(id) {
    try {
      const found = await get(itemPath(id));
      cardOf(found.item, found);
      if (chosen === id) showCard();
    } catch (error) {
      if (chosen === id && !cards.has(id)) fill(place, notLoaded("This item", error));
    }
  }

  function go(id, picked = true) {
    choose(id, picked);
    history.replaceState(null, "", hashOf(picked && id) + list.suffix());
    if (isPicked() || queue.checkVisibility()) scrollTo(0, 0);
    (cards.get(id)?.element ?? document.getElementById("page")).focus({ preventScroll: true });
  }

  /** Open an item. Where it takes the list's place, as on a phone, Back returns to the list. */
  function pick(id) {
    if (!place.checkVisibility()) {
      listScroll = scrollY;
      history.pushState(null, "", location.hash);
    }
    go(id);
  }

  function step(by) {
    const at = position(chosen), next = listed()[at < 0 ? 0 : at + (place.checkVisibility() ? by : 0)];
    if (next) pick(next.item.id);
    if (at + by >= listed().length - LOADED_AHEAD) list.showMore();
  }

  function moveOn(id) {
    const all = listed(), at = position(id), next = at < 0 ? all[0] : all[at + 1] ?? all[at - 1];
    go(next?.item.id ?? null, isPicked());
  }

  function draw() {
    const shown = listed(), hidden = rows.filter((row) => !row.isGone && isDecided(row)).length;
    element.classList.toggle("clear", page !== null && !shown.length && !chosen);
    showRows(shown.map((row) => ({ ...row, item: { ...row.item, expires_at: null }, isUnsent: decisions.get(row.item.id)?.state === "unsent" })));
    for (const link of rowList.children) link.ariaCurrent = link.hash === hashOf(chosen) ? "true" : null;
    const [at, troubles] = [position(chosen), decided.draw()];
    redraw(totals, [page && { ...page, rows: null, askedAt: null }, hidden], () => page && summary(page, hidden));
    redraw(whereabouts, [at, page?.matching, hidden, troubles, list.suffix()], () => [
      h("a.back", { href: hashOf(null) + list.suffix() }, "← Inbox"),
      troubles > 0 && h("button.link.bad", { onclick: () => decided.element.scrollIntoView() }, `${count(troubles, "decision")} to look at`),
      at >= 0 && h("span.muted.end", `${number(at + 1)} of ${number(Math.max(page.matching - hidden, at + 1))}`),
    ]);
    if (page) showWaiting(page.total - hidden);
  }

  news.addEventListener("decision", ({ detail: id }) => {
    cards.get(id)?.draw();
    draw();
    if (id !== chosen && decisions.get(id).state !== "sending") cards.get(chosen)?.refresh(); // its allowances may have moved
  }, { signal: me.gone });

  return {
    element,
    step,
    enter({ id, query }) {
      const wasPicked = isPicked();
      hushIfTypingIn(place);
      if (query.size) list.use(query); // a link without filters leaves them as they are
      if (id) return go(id);
      element.classList.remove("picked");
      if (list.suffix()) history.replaceState(null, "", hashOf(null) + list.suffix());
      if (wasPicked && !place.checkVisibility()) scrollTo(0, listScroll);
      const stays = rows.some((row) => row.item.id === chosen && !row.isGone && !isDecided(row));
      choose(stays ? chosen : listed().find((row) => row.item.id !== chosen)?.item.id ?? null, false);
    },
    live(signal) {
      keepFresh(signal, 2, list.look);
      keepFresh(signal, 2, refresh);
    },
  };
}

const summary = ({ total, matching, sums, overdue, escalated }, hidden) => [
  h("span", matching < total ? `${number(matching - hidden)} of ${number(total - hidden)} waiting` : `${number(total - hidden)} waiting`),
  sums.slice(0, MOST_SUMS).map((sum) => h("span", h("b", sumText(sum.amount, sum)), ` in ${sum.tool}`)),
  sums.length > MOST_SUMS && h("span", `and ${count(sums.length - MOST_SUMS, "more sum")}`),
  overdue > 0 && h("span.bad", `${number(overdue)} overdue`),
  escalated > 0 && h("a", { href: "#/runs?status=blocked" }, count(escalated, "escalated run")),
];

const nothing = (me, { total, matching, next }) =>
  next ? loading() : matching < total ? empty("Nothing matches", "Search looks at the call, the reason, the caller and the start of the request.")
    : empty("Nothing to decide", "Approvals, confirmations, writes in doubt and questions appear here as they arise. ",
      me.sends && h("a", { href: "#/new" }, "Send a ticket"));
