// Signing in, the bar, the keyboard, and choosing a page by the URL's fragment.

import { get, hasSession, keepFresh, news, signIn, signOut } from "./lib/api.js";
import { button, empty, field, fill, form, h, toast } from "./lib/dom.js";
import { inboxPage } from "./inbox/page.js";
import { overviewPage, reportsPage } from "./overview.js";
import { runPage } from "./runs/run.js";
import { runsPage } from "./runs/list.js";
import { ticketPage } from "./ticket.js";

const PAGES = [
  { name: "inbox", title: "Inbox", roles: ["approve", "view"], draw: inboxPage },
  { name: "runs", title: "Runs", roles: ["approve", "view", "submit"], draw: (at) => (at.id ? runPage : runsPage)(at) },
  { name: "overview", title: "Overview", roles: ["view"], draw: overviewPage },
  { name: "reports", title: "Reports", roles: ["view"], draw: reportsPage },
  { name: "new", title: "New ticket", roles: ["submit"], draw: ticketPage },
];
const THEMES = ["system", "light", "dark"];

const byId = (id) => document.getElementById(id);
const main = byId("page"), waiting = h("span.count");
let me, pages, current, visit = new AbortController(), session = new AbortController();

async function start() {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  let problem;
  if (code) {
    history.replaceState(null, "", location.pathname);
    problem = await signIn({ code }).catch((error) => error.message);
  }
  if (!hasSession()) return askForToken(problem);
  try {
    me = await get("me");
  } catch (error) {
    return error.status === 401 ? askForToken(problem) : setTimeout(start, 2000);
  }
  me.can = (role) => me.roles.includes(role);
  pages = PAGES.filter((page) => page.roles.some(me.can));
  drawBar();
  await route();
}

function askForToken(problem) {
  me = null;
  visit.abort();
  session.abort();
  byId("bar").hidden = byId("note").hidden = true;
  document.title = "Sign in · Quarterdeck";
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const send = () => signIn({ token: token.value }).then(start);
  fill(main, form(".card.sign-in", send,
    h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", "Sign in to Quarterdeck"),
    h("p.muted", "Paste your token. Whoever runs this server can make you one, or send you a link."),
    field("Token", token),
    button(".primary", "Sign in")));
  fill(main.querySelector(".problem"), problem);
  token.focus();
}

function drawBar() {
  session.abort();
  session = new AbortController();
  fill(byId("team"), me.team);
  fill(byId("who"), me.name);
  fill(byId("roles"), `Can ${me.roles.join(", ")}`);
  fill(byId("note"), me.ticket_box.note);
  fill(byId("nav"), pages.map((page, n) =>
    h("a", { href: `#/${page.name}`, "data-key": n + 1 }, page.title, page.name === "inbox" && waiting)));
  byId("bar").hidden = false;
  byId("note").hidden = !me.ticket_box.note;
  if (pages[0].name !== "inbox") return;
  const look = async () => {
    if (current?.name !== "inbox") showWaiting(await get("pending", { limit: 99 }));
  };
  keepFresh(session.signal, 3, look).catch(() => {});
  news.addEventListener("decided", look, { signal: session.signal });
}

function showWaiting({ pending, next }) {
  fill(waiting, pending.length > 99 || next ? "99+" : pending.length || "");
}

async function route() {
  if (location.hash.startsWith("#code=")) return start();
  if (!me) return;
  const [path, query] = location.hash.slice(2).split("?");
  const [name, id = ""] = path.split("/");
  const offersSamples = me.ticket_box.samples.length > 0 && me.can("submit");
  const page = pages.find((each) => each.name === (name || (offersSamples && "new"))) ?? pages[0];
  visit.abort();
  const { signal } = (visit = new AbortController());
  current = page;
  document.title = `${page.title} · Quarterdeck`;
  for (const link of byId("nav").children) link.ariaCurrent = link.hash === `#/${page.name}` ? "page" : null;
  let content;
  try {
    content = await page.draw({ me, signal, showWaiting, id: decodeURIComponent(id), query: new URLSearchParams(query) });
  } catch (error) {
    content = empty("This page could not be shown", error.message);
  }
  if (signal.aborted) return;
  fill(main, content);
  scrollTo(0, 0);
  (main.querySelector("[data-first]") ?? main).focus({ preventScroll: true });
}

function onKey(event) {
  if (event.key === "Escape") {
    byId("account").open = false;
    main.querySelector("[data-key=Esc]")?.click();
  }
  const isTyping = event.target.matches("input, textarea, select");
  if (!me || isTyping || event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  if (event.key === "?") return byId("keys").showModal();
  if (event.key === "j" || event.key === "k") return step(event.key === "j" ? 1 : -1);
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  // No single key decides anything: one that would only moves to its button.
  if (target.matches("input, [type=submit]")) target.focus();
  else target.click();
}

function step(by) {
  const rows = [...main.querySelectorAll("a.row")];
  const chosen = rows.findIndex((row) => row.ariaCurrent);
  const next = rows[(chosen < 0 ? rows.indexOf(document.activeElement) : chosen) + by];
  next?.focus();
  if (chosen >= 0) next?.click();
}

function useTheme(theme) {
  localStorage.setItem("quarterdeck-theme", theme);
  document.documentElement.dataset.theme = theme;
  fill(byId("theme"), `Theme: ${theme}`);
}

useTheme(localStorage.getItem("quarterdeck-theme") ?? "system");
byId("theme").onclick = () => useTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % 3]);
byId("show-keys").onclick = () => byId("keys").showModal();
byId("close-keys").onclick = () => byId("keys").close();
byId("sign-out").onclick = () => signOut().then(() => askForToken(), (error) => toast(error.message));
addEventListener("click", (event) => {
  if (!event.target.closest("#who, #theme")) byId("account").open = false;
});
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
news.addEventListener("signed-out", () => me && askForToken("Your session has ended."));
news.addEventListener("reachable", (event) => (byId("offline").hidden = event.detail));
start();
