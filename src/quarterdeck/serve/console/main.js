// The bar, and choosing a page by the URL's fragment.

import { freezeControls, watchFreezes } from "./freeze.js";
import { inboxPage } from "./inbox/page.js";
import { get, keepFresh, news } from "./lib/api.js";
import { empty, fill, h, redraw } from "./lib/dom.js";
import { number } from "./lib/format.js";
import { doze, onKey } from "./lib/keys.js";
import { stepThrough } from "./lib/list.js";
import { overviewPage } from "./overview.js";
import { reportsPage } from "./reports.js";
import { runsPage } from "./runs/list.js";
import { runPage } from "./runs/run.js";
import { openSession } from "./session.js";
import { ticketPage } from "./ticket.js";
import { writesPage } from "./writes.js";

// `make` gives `{element, enter, live, step}`, of which only the element is needed. `enter` is called for
// each URL of the page, and `live` once a visit. A page is kept while one is elsewhere, so that Back
// finds it as it was left. `single` makes the page of one id.
const PAGES = [
  { name: "inbox", title: "Inbox", roles: ["approve", "view"], make: inboxPage },
  { name: "runs", title: "Runs", roles: ["approve", "view", "submit"], make: runsPage, single: runPage },
  { name: "writes", title: "Writes", roles: ["approve", "view"], make: writesPage },
  { name: "writes", title: "Freezes", roles: ["freeze"], make: freezesPage },
  { name: "overview", title: "Overview", roles: ["view"], allCallers: true, make: overviewPage },
  { name: "reports", title: "Reports", roles: ["view"], allCallers: true, make: reportsPage },
  { name: "new", title: "New ticket", roles: ["submit"], single: ticketPage },
];
const THEMES = ["system", "light", "dark"];

const byId = (id) => document.getElementById(id);
const main = byId("page");

/** For someone who may freeze writes, but not read them. */
function freezesPage({ me }) {
  const { offer, element } = freezeControls(me);
  return { element: h("div", h(".page-head", h("h1", "Freezes"), h(".buttons.end", offer)), element) };
}

/** Of two pages with one name, a person gets the first that they may see. */
function pagesFor(me) {
  const allowed = PAGES.filter((page) => page.roles.some(me.can) && (page.name !== "new" || me.sends) && (!page.allCallers || me.caller == null));
  const pages = allowed.filter((page) => page === allowed.find(({ name }) => name === page.name));
  const make = () => ({ element: empty("Nothing to show", "No page is for your roles. To read runs and the inbox, ask for the role view.") });
  return pages.length ? pages : [{ name: "home", title: "Home", make }];
}

/** Show the console to one person, until `signal` aborts. */
function showConsole(me, signal) {
  const pages = pagesFor(me);
  const kept = new Map(), waiting = h("span.count");
  let current, title, visit = new AbortController();

  const showTitle = () => (document.title = `${waiting.textContent && `(${waiting.textContent}) `}${title} · Quarterdeck`);
  function showWaiting(total) {
    if (signal.aborted) return;
    fill(waiting, total ? number(total) : "");
    showTitle();
  }

  function pageAt(page, id) {
    if (page.single && (id || !page.make)) return page.single({ me, id });
    if (!kept.has(page.name)) kept.set(page.name, page.make({ me, showWaiting }));
    return kept.get(page.name);
  }

  function route() {
    const [path, query] = location.hash.slice(2).split("?");
    const [name, encoded = ""] = path.split("/");
    const offersSamples = me.ticket_box.samples.length > 0 && me.can("submit");
    const page = pages.find((each) => each.name === (name || (offersSamples && "new"))) ?? pages[0];
    title = page.title;
    showTitle();
    for (const link of byId("nav").children) link.ariaCurrent = link.hash === `#/${page.name}` ? "page" : null;
    let id, next;
    try {
      next = pageAt(page, (id = decodeURIComponent(encoded)));
    } catch (error) {
      next = { element: empty("This page could not be shown", error.message) };
    }
    const isNew = next !== current;
    if (isNew) {
      visit.abort();
      visit = new AbortController();
      if (current) current.scrolled = scrollY;
      fill(main, (current = next).element);
      scrollTo(0, next.scrolled ?? 0);
      (main.querySelector("[data-first]") ?? main).focus({ preventScroll: true });
    }
    next.enter?.({ id, query: new URLSearchParams(query) });
    if (isNew) next.live?.(visit.signal);
    doze();
  }

  const step = (by) => () => (current.step ? current.step(by) : stepThrough(main, by));
  const commands = { j: step(1), k: step(-1), "?": () => byId("keys").showModal() };

  fill(byId("team"), me.team);
  fill(byId("who"), me.person);
  fill(byId("roles"), `Can ${me.roles.join(", ")}`, me.approver_roles.length > 0 && `, as ${me.approver_roles.join(", ")}`);
  fill(byId("note"), me.ticket_box.note);
  fill(byId("nav"), pages.map((page, n) =>
    h("a", { href: `#/${page.name}`, "data-key": n + 1 }, page.title, page.name === "inbox" && waiting)));
  byId("sign-out").hidden = me.csrf !== null; // they did not sign in here
  byId("top").hidden = false;
  addEventListener("keydown", (event) => onKey(event, commands), { signal });
  addEventListener("hashchange", () => location.hash.startsWith("#code=") || route(), { signal });
  signal.addEventListener("abort", () => {
    visit.abort();
    byId("top").hidden = true;
  });
  route();
  if (me.isStaff || me.can("submit") || me.roles.includes("freeze")) watchFreezes(me, signal);
  if (pages[0].name !== "inbox") return;
  keepFresh(signal, 3, async () => current === kept.get("inbox") || showWaiting((await get("inbox", { limit: 0 })).total));
}

function useTheme(theme) {
  localStorage.setItem("quarterdeck-theme", theme);
  document.documentElement.dataset.theme = theme;
  fill(byId("theme"), `Theme: ${theme}`);
}

history.scrollRestoration = "manual";
useTheme(localStorage.getItem("quarterdeck-theme") ?? "system");
byId("theme").onclick = () => useTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % 3]);
byId("show-keys").onclick = () => byId("keys").showModal();
byId("close-keys").onclick = () => byId("keys").close();
addEventListener("click", (event) => {
  if (!event.target.closest("#who, #theme")) byId("account").open = false;
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") byId("account").open = false;
});
news.addEventListener("outage", ({ detail }) => {
  byId("offline").hidden = !detail;
  redraw(byId("offline"), detail, () => detail && `${detail} Trying again…`);
});
openSession(showConsole);
