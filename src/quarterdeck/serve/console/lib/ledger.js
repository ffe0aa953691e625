// One entry of the ledger: how its write stands, what allowed it, and all that was said of it.

import { h } from "./dom.js";
import { dateTime, value } from "./format.js";

export const OUTCOMES = { ok: "Done", accepted: "Accepted", not_done: "Not done", in_doubt: "In doubt", running: "Running" };
const SAID = { ok: "it happened", accepted: "it is accepted, and not final", not_done: "it did not happen", in_doubt: "it is in doubt" };
const FROM_PROVIDER = ["settle", "reconcile"];
const WORTH_TELLING = 60; // seconds between when something held and when it was said

export function outcomeBadge({ outcome, changes }) {
  const last = outcome === "not_done" && changes.findLast((each) => each.outcome === outcome && FROM_PROVIDER.includes(each.source));
  if (last) return last.may_have ? h("span.badge.warn", "Not found") : h("span.badge.bad", "Failed");
  return h(outcome === "accepted" ? "span.badge.warn" : `span.badge.${outcome}`, OUTCOMES[outcome] ?? outcome);
}

/** One change, as the words that follow its author's name. */
export function said({ source, outcome, may_have, at, time }) {
  if (source === "resolve") return "has dealt with it";
  const asOf = Math.abs(time - at) > WORTH_TELLING ? `, as of ${dateTime(at)}` : "";
  if (may_have) return `looked, and the provider does not list it${asOf}`;
  return `${source === "reconcile" ? "asked the provider, and heard" : "said"} that ${SAID[outcome]}${asOf}`;
}

/** It unfolds to the write's changes, its result, and the version, model and prompts behind it. */
export function writeHistory({ id, changes, result, version, model, prompts, confirmed_by }, opened) {
  const facts = Object.entries({ Result: result, "Confirmed by": confirmed_by, Version: version, Model: model, Prompts: prompts, Key: id });
  const ontoggle = ({ target }) => (target.open ? opened.add(id) : opened.delete(id));
  return h("details.history", { open: opened.has(id), ontoggle },
    h("summary", [changes.length ? "History" : "Details", version && `version ${version}`].filter(Boolean).join(" · ")),
    changes.length > 0 && h("ol", changes.map((each) =>
      h("li", h("time", dateTime(each.time)), " ", h("b", each.by), ` ${said(each)}`, each.reason && h("span.because", `: ${each.reason}`)))),
    h("dl.record", facts.filter(([, fact]) => fact != null && fact !== "").map(([name, fact]) => [h("dt", name), h("dd", value(fact, 200))])));
}
