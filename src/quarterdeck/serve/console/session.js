// Signing in and out. A tab acts only for the person whose name it shows.

import { decisionsOf } from "./inbox/decisions.js";
import { browserSession, get, itemPath, leaveForProvider, news, provider, returnFromProvider, signIn, signOut } from "./lib/api.js";
import { button, field, fill, form, h, toast } from "./lib/dom.js";
import { count } from "./lib/format.js";

const UNSENT = `quarterdeck-unsent:${location.pathname}`;
const ENDED = "Your session has ended.";

const main = document.getElementById("page");
const rolesOf = ({ roles, approver_roles }) => JSON.stringify([roles, approver_roles]);

/** Calls `show(me, signal)` for each person who signs in. The signal aborts when they are gone. */
export function openSession(show) {
  let me, shown = new AbortController();

  async function start() {
    const code = location.hash.match(/^#code=(.+)/)?.[1];
    if (!code && !new URLSearchParams(location.search).has("state")) return takeUp();
    end();
    if (code) history.replaceState(null, "", location.pathname);
    try {
      await (code ? signIn({ code }) : returnFromProvider());
    } catch (error) {
      return refused(error.message);
    }
    await takeUp();
  }

  /** A sign-in that failed must not pass for one that worked, as whoever was here before. */
  async function refused(problem) {
    const session = await browserSession().catch(() => null);
    if (!session) return askToSignIn(problem);
    offerToContinue("That did not sign you in", session.me.person,
      h("p.trouble", { role: "alert" }, problem), h("p", "This browser is still signed in as ", h("b", session.me.person), "."));
  }

  async function takeUp(problem) {
    let session;
    try {
      session = await browserSession();
    } catch (error) {
      if (error.status !== 401) return retry(error, problem);
    }
    if (!session) return askToSignIn(problem);
    if (me && me.name !== session.me.name) return offerSwitch(me.person, session.me.person);
    session.adopt();
    if (me && rolesOf(me) === rolesOf(session.me)) return;
    end();
    // A freeze is about every caller, so a token that is bound to one cannot make it.
    const can = (role) => session.me.roles.includes(role) && (role !== "freeze" || session.me.caller == null);
    const { signal } = (shown = new AbortController());
    me = { ...session.me, can, isStaff: can("view") || can("approve"), gone: signal };
    me.sends = me.can("submit") && me.takes_runs;
    await reopenUnsent(me);
    if (!signal.aborted) show(me, signal);
  }

  /** With the provider down, a token must still get in. */
  function retry(error, problem) {
    if (!me && error.status === 503) return askToSignIn(error.message);
    setTimeout(takeUp, 2000, problem);
  }

  function end() {
    if (me) keepUnsent(me);
    me = null;
    shown.abort();
    fill(main);
  }

  function gate(title, send, ...children) {
    end();
    document.title = `${title} · Quarterdeck`;
    const left = unsent().length;
    const element = form(".card.sign-in", send, h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }), h("h1", title),
      left > 0 && h("p.trouble", { role: "alert" }, `${count(left, "decision")} did not go through. Sign in as the same person to decide again.`),
      children);
    fill(main, element);
    return element;
  }

  function askToSignIn(problem) {
    const token = h("input", { type: "password", required: true, autocomplete: "off" }), send = button(".primary", "Sign in");
    const advice = h("p.muted", "Paste your token. Whoever runs this server can make you one, or send you a link.");
    const element = gate("Sign in", () => signIn({ token: token.value }).then(() => takeUp()), advice, field("Token", token), send);
    fill(element.querySelector(".problem"), problem);
    token.focus();
    provider().then((host) => {
      if (!host) return;
      const leave = button(".primary", `Sign in with ${host}`, () => element.attempt(leaveForProvider));
      advice.before(leave);
      fill(advice, "Or paste a token of this server.");
      send.classList.remove("primary");
      if (!token.value) leave.focus();
    }, () => {}); // the banner tells of a lost server
  }

  const offerToContinue = (title, person, ...children) =>
    gate(title, () => takeUp(), children, h(".buttons", button(".primary", `Continue as ${person}`), button("", "Sign in again", () => askToSignIn())));

  const offerSwitch = (was, now) =>
    offerToContinue("Someone else has signed in", now,
      h("p", h("b", now), " signed in from another tab, which ended the session of ", h("b", was), " in this browser. This tab has decided nothing since."));

  document.getElementById("sign-out").onclick = () => signOut().then(() => askToSignIn(), (error) => toast(error.message, "bad"));
  addEventListener("hashchange", () => location.hash.startsWith("#code=") && start());
  news.addEventListener("signed-out", () => me && askToSignIn(ENDED));
  news.addEventListener("session-changed", () => me && takeUp(ENDED));
  start();
}

// A decision that did not arrive outlives its session, and the trip to a provider. It is never sent
// again by itself, since the item may have changed, or another person may be at the keyboard.
const unsent = () => JSON.parse(sessionStorage.getItem(UNSENT)) ?? [];

function keepUnsent(me) {
  const open = [...decisionsOf(me).values()].filter(({ state, isDismissed }) => ["sending", "unsent"].includes(state) && !isDismissed);
  const kept = open.map(({ item, action, said }) => ({ person: me.person, id: item.id, action, said }));
  if (kept.length) sessionStorage.setItem(UNSENT, JSON.stringify(kept));
}

async function reopenUnsent(me) {
  const theirs = unsent().filter(({ person }) => person === me.person);
  sessionStorage.removeItem(UNSENT);
  for (const { id, action, said } of theirs) {
    const found = await get(itemPath(id)).catch(() => null);
    const problem = `Your session ended or changed before it arrived.${said ? ` You had written: ${said}` : ""}`;
    if (found?.open) decisionsOf(me).set(id, { item: found.item, action, said, state: "unsent", problem });
  }
  if (theirs.length) history.replaceState(null, "", `#/inbox/${encodeURIComponent(theirs[0].id)}`);
}
