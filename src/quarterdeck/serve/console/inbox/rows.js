// The rows of the inbox's two lists: what waits, and what this person has decided.

import { button, exactly, h, redraw } from "../lib/dom.js";
import { KINDS, argument, badge, callerName, count, sumText, text, when } from "../lib/format.js";
import { decisionsOf, progress, subject } from "./decisions.js";

const LATEST = 12;

export function queueRow({ item, caller, amount: money, overdue, isGone, isUnsent }, href, pick) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    pick(item.id);
  };
  const others = Object.entries(item.args).filter(([name]) => name !== money?.name).slice(0, 3);
  return h(isGone ? "a.row.gone" : "a.row", { href, onclick, tabindex: -1 },
    h(".line", h("b.clip", item.tool ?? KINDS[item.kind]), item.tool && item.kind !== "approval" && badge(item.kind),
      item.earlier.length > 0 && h("span.badge.lead", "Repeat"), item.role && h("span.badge", item.role), item.approvals > 1 && h("span.badge", `${item.approved_by.length} of ${item.approvals}`),
      isUnsent && h("span.badge.bad", "Not sent"), money && h("b.amount", { title: money.name }, sumText(money.value, money))),
    others.length > 0 ? exactly(h(".line.code", others.map(([name, v]) =>
      h(text(v).length > 10 ? "span.clip" : "span.clip.short", h("span.muted", `${name.slice(0, 20)} `), text(argument(name, v)).slice(0, 60)))))
      : !item.tool && h(".clip", item.reason.slice(0, 200)),
    h(".line.muted", overdue && h("span.badge.bad", "Overdue"), h("span.clip", callerName(caller).slice(0, 200) || (item.tool && item.reason.slice(0, 200))), when(item.created_at)));
}

/** `draw` says how many did not end as they were meant to. Those stay on top until they are dismissed. */
export function decidedList(me) {
  const element = h("section.decided", { "aria-label": "Your decisions" });

  function draw() {
    const all = [...decisionsOf(me).values()].reverse().map((mine) => ({ mine, ...progress(mine) }));
    const isTrouble = ({ mine, tone }) => ["bad", "warn"].includes(tone) && !mine.isDismissed;
    const troubles = all.filter(isTrouble), shown = [...troubles, ...all.filter((each) => !isTrouble(each)).slice(0, LATEST)];
    element.hidden = !me.can("approve");
    redraw(element, [all.length, troubles.length, shown.map(({ mine, line }) => [mine.item.id, line])], () => [
      h(".line", h("h2", "Your decisions"), all.length > 0 && h("small.end", count(all.length, "item"))),
      all.length ? h("ol", shown.map((each) => row(each, isTrouble(each)))) : h("p.muted", "Each is followed here to its end."),
    ]);
    return troubles.length;
  }

  function row({ mine, tone, line }, isTrouble) {
    const dismiss = () => {
      mine.isDismissed = true;
      draw();
    };
    return h(`li.${tone}.${isTrouble ? "standing" : ""}`,
      h("a.clip", { href: `#/inbox/${encodeURIComponent(mine.item.id)}` }, subject(mine.item)),
      h("p", line), isTrouble && button(".link", "Dismiss", dismiss));
  }

  return { element, draw };
}
