// Signing in and out. A tab acts only for the person whose name it shows.

import { browserSession, news, signIn, signOut } from "./lib/api.js";
import { button, field, fill, form, h, toast } from "./lib/dom.js";

const main = document.getElementById("page");

/** Calls `show(me, signal)` for each person who signs in. The signal aborts when they are gone. */
export function openSession(show) {
  let me, shown = new AbortController();

  async function start() {
    const code = location.hash.match(/^#code=(.+)/)?.[1];
    if (!code) return takeUp();
    end();
    history.replaceState(null, "", location.pathname);
    await takeUp(await signIn({ code }).catch((error) => error.message));
  }

  async function takeUp(problem) {
    let session;
    try {
      session = await browserSession();
    } catch (error) {
      if (error.status !== 401) return setTimeout(takeUp, 2000, problem);
    }
    if (!session) return askForToken(problem);
    if (me && me.name !== session.me.name) return offerSwitch(me.person, session.me.person);
    session.adopt();
    if (me) return;
    shown = new AbortController();
    // A freeze is about every caller, so a token that is bound to one cannot make it.
    const can = (role) => session.me.roles.includes(role) && (role !== "freeze" || session.me.caller == null);
    me = { ...session.me, can, isStaff: can("view") || can("approve"), gone: shown.signal };
    me.sends = me.can("submit") && me.takes_runs;
    show(me, shown.signal);
  }

  function end() {
    me = null;
    shown.abort();
    fill(main);
  }

  function gate(title, send, ...children) {
    end();
    document.title = `${title} · Quarterdeck`;
    fill(main, form(".card.sign-in", send, h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }), h("h1", title), children));
  }

  function askForToken(problem) {
    const token = h("input", { type: "password", required: true, autocomplete: "off" });
    gate("Sign in", () => signIn({ token: token.value }).then(() => takeUp()),
      h("p.muted", "Paste your token. Whoever runs this server can make you one, or send you a link."),
      field("Token", token), button(".primary", "Sign in"));
    fill(main.querySelector(".problem"), problem);
    token.focus();
  }

  const offerSwitch = (was, now) =>
    gate("Someone else has signed in", () => takeUp(),
      h("p", h("b", now), " signed in from another tab, which ended the session of ", h("b", was), " in this browser. This tab has decided nothing since."),
      h(".buttons", button(".primary", `Continue as ${now}`), button("", "Sign in again", () => askForToken())));

  const ended = "Your session has ended.";
  document.getElementById("sign-out").onclick = () => signOut().then(() => askForToken(), (error) => toast(error.message, "bad"));
  addEventListener("hashchange", () => location.hash.startsWith("#code=") && start());
  news.addEventListener("signed-out", () => me && askForToken(ended));
  news.addEventListener("session-changed", () => me && takeUp(ended));
  start();
}
