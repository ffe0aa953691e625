// Freezes: the banner on every page, and the controls that begin and lift one.

import { get, keepFresh, news, post, tell } from "./lib/api.js";
import { button, field, fill, form, h, redraw } from "./lib/dom.js";
import { callText, count, when } from "./lib/format.js";
import { deliberate } from "./lib/keys.js";

const frozen = ({ tool }) => (tool === null ? "Every write is frozen" : ["Writes of ", h("code", tool), " are frozen"]);
const about = (freeze) => [h("b", frozen(freeze)), freeze.by ? ` by ${freeze.by}, ` : ", ", when(freeze.since), freeze.reason ? `: ${freeze.reason}` : "."];

let changedAt = 0, latest = [];
news.addEventListener("freezes", ({ detail }) => (latest = detail));

/** Keep the banner true. Each reading fires "freezes". */
export function watchFreezes(me, signal) {
  const banner = document.getElementById("frozen");
  const show = (freezes) => redraw(banner, [freezes, me.name], () => freezes.map((freeze) =>
    h("p.banner.frozen", about(freeze), " ", me.can("freeze") && h("a", { href: "#/writes" }, "Manage"))));
  show([]);
  news.addEventListener("freezes", ({ detail }) => show(detail), { signal });
  keepFresh(signal, 3, async () => {
    const askedAt = performance.now();
    const { freezes } = await get("freezes");
    if (askedAt > changedAt) tell("freezes", freezes);
  });
}

async function change(verb, body) {
  const answer = await post(verb, body);
  changedAt = performance.now();
  tell("freezes", answer.freezes);
  return answer;
}

/** The `offer` button opens a form in `element`, which also lists the freezes that stand. */
export function freezeControls(me) {
  const standing = h(".freezes"), place = h("div"), flying = h("div");
  const offer = button(".danger", "Freeze writes", () => {
    fill(place, freezing());
    place.querySelector("select").focus();
  });

  function freezing() {
    const tool = h("select", h("option", { value: "" }, "Every write"), me.write_tools.map((name) => h("option", { value: name }, name)));
    const reason = h("input", { maxlength: 500, autocomplete: "off" });
    async function send() {
      const { in_flight } = await change("freeze", { tool: tool.value || null, reason: reason.value.trim() });
      fill(place);
      fill(flying, in_flight.length > 0 && h(".card", h("h2", `${count(in_flight.length, "write")} had already begun`),
        h("ul.facts", in_flight.map((write) => h("li", h("code", callText(write.tool, write.args).slice(0, 300)))))));
    }
    return form(".card", send, h(".fields", field("What to freeze", tool), field("Reason", reason, "shown on every page")),
      h(".buttons", button(".primary.danger", "Freeze now"), button("", "Back", () => fill(place), "Esc"),
        h("small", "Frozen writes wait, with their approvals. Reads and answers go on.")));
  }

  function lifting(freeze) {
    const buttons = h(".buttons");
    const others = latest.filter((each) => each !== freeze && [null, freeze.tool].includes(each.tool));
    const lift = () => change("unfreeze", { tool: freeze.tool, frozen_by: freeze.by, since: freeze.since }).then(() => fill(flying));
    const ask = () => fill(buttons, button("", "Unfreeze", () => fill(buttons,
      deliberate(others.length ? "Lift this freeze" : "Let these writes run", () => element.attempt(lift)),
      button("", "Keep it", ask, "Esc"),
      others.length > 0 && h("small", `These writes stay frozen by ${[...new Set(others.map((each) => each.by))].join(" and ")}.`))));
    const element = form(".card", () => {}, h("p", about(freeze)), buttons);
    ask();
    return element;
  }

  const list = () => redraw(standing, latest, () => latest.map(lifting));
  news.addEventListener("freezes", list, { signal: me.gone });
  list();
  return { offer, element: h(".freezes", place, standing, flying) };
}
