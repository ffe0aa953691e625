// What a person needs to know of an item: the exact call, where its values came from, why it waits, and what led to it.

import { runPath } from "../lib/api.js";
import { exactly, h } from "../lib/dom.js";
import { amount, argument, attachments, badge, callText, callerName, callerText, dateTime, isReport, roughly, text, value, when, words } from "../lib/format.js";
import { writeHistory } from "../lib/ledger.js";
import { decisionText } from "./decisions.js";

const MOST_SOURCES = 6;
const WHY = { approval: "Why you are asked", confirmation: "The customer is asked", in_doubt: "Why it is in doubt" };
const HOW_IT_WENT = { ok: "Already done", accepted: "Accepted, and not final", running: "Begun", in_doubt: "May have happened", waiting: "Waiting too" };
export const CAUSES = {
  not_asked: "Their words do not seem to ask for this.",
  no_judge: "It could not be checked whether they asked for this.",
  not_given: "They did not give one of these values.",
  declined: "They declined such a call before.",
  another_waits: "An earlier call to this tool still waits.",
  overtaken: "They have written again since the message that led to this.",
  policy: "The policy wants their confirmation.",
};

/** Until the case has loaded, `found` has only its `item`. On a run's page, the timeline is the evidence. */
export function details(found, withRun) {
  const { item, earlier, evidence = [] } = found;
  const [late, learned] = [true, false].map((isLate) => evidence.filter((each) => (each.kind === "late_result") === isLate));
  const since = found.said?.filter((each) => each.is_since) ?? [];
  const isRepeat = item.earlier.length > 0;
  return [
    h(".line", badge(item.kind), h("span.muted.path", item.path.join(" › "), found.origin && `, sent by ${found.origin}`),
      h("span.muted.end", isReport(item) ? "reported " : "asked ", when(item.created_at), item.expires_at && [", expires ", when(item.expires_at)])),
    item.tool ? call(found) : h("h2.question", item.reason),
    late.map(({ outcome, result }) => box(`.why.${outcome === "ok" ? "good" : "bad"}`,
      outcome === "ok" ? "It came back late, and succeeded" : `It came back late: ${words(outcome)}`, value(result))),
    since.length > 0 && box(".why.lead", "The customer has said since", since.map((each) => value(each.text))),
    isRepeat && box(".why.lead", "Other writes to the same thing",
      h("ol.evidence", item.earlier.map((each) => otherWrite(each, item))),
      !earlier && item.note && h("p.muted", item.note)),
    (earlier || (item.note && !isRepeat)) && box(".why.lead", "Asked again",
      value(item.note || "A yes covers only the reason that was shown."),
      earlier && h("p.muted", decisionText(item, earlier.decision), " The reason then: ", earlier.reason)),
    isReport(item) && report(found),
    item.tool && !isReport(item) && h(".reasons",
      box(".why", WHY[item.kind], value(isAllowancesAlone(item) ? item.covers : item.reason),
        item.allowances.map(({ name }) => h("p", "It goes over the allowance ", h("b", name), ".")),
        item.cause && h("p.muted", CAUSES[item.cause] ?? words(item.cause))),
      item.idempotency_key && box("", "Look for this idempotency key", h("code", item.idempotency_key)),
      item.sign_off && box("", "The supervisor's reason", value(item.sign_off)),
      (item.role || item.approvals > 1) && approvers(item),
      (found.allowances ?? item.allowances).map((each) => allowance(each, !found.allowances))),
    withRun && found.said && !(isReport(item) && found.told === null) && request(found),
    withRun && learned.length > 0 && h("section", h("h3", "Evidence"), h("ol.evidence", learned.filter(isNews).map(finding))),
  ];
}

const box = (kind, title, ...body) => h(`.reason${kind}`, h("h3", title), body);

/** How a write ended, after someone was told otherwise. `told` is null if its run has been removed. */
function report({ item, write, reported, told }) {
  const title = item.kind === "failed_write" ? "It did not happen" : "It did happen";
  if (!write) return box(".why", title, value(item.reason));
  const unknown = told ? "No answer is on record here." : "Its run has been removed, and the answer with it.";
  return [
    h(".reasons",
      box(".why", title, value(reported.reason) ?? h("p", "No reason was given."),
        h("p.muted", "Reported by ", h("b", reported.by), `, as of ${dateTime(reported.at)}.`)),
      box("", "What the customer was told", told?.length ? told.map((each) => h("blockquote", value(each))) : h("p.muted", unknown))),
    box("", "The write",
      h("p", `Made ${dateTime(write.time)}`, write.caller != null && ` for ${callerName(write.caller)}`,
        write.approvers.length > 0 && `, approved by ${write.approvers.join(", ")}`, "."),
      writeHistory(write, new Set(item.kind === "overruled" ? [write.id] : []))),
  ];
}

const otherWrite = ({ tool, outcome, time, run_id, args }, item) =>
  h("li",
    h(".line", h("b", `${HOW_IT_WENT[outcome]}:`), h("code", tool), h("span.muted", when(time)),
      tool === item.tool && text(args) === text(item.args) && h("span.badge.bad", "The very same call"),
      run_id === item.run_id ? h("span.muted.end", "in this conversation") : run_id && h("a.end", { href: `#/${runPath(run_id)}` }, "Open its run")),
    args ? value(args) : h("p.muted", "Its arguments are another caller's, erased, or too long to show."));

// Arguments are never cut short: they are what is being approved.
const call = ({ item, description }) => [
  h("h2.tool", item.tool, h("small", description?.split("\n")[0] || "\xa0")),
  exactly(h("dl.arguments", Object.entries(item.args).map(([name, v]) => {
    const isLong = text(v).length > 40;
    return h(isLong ? ".long" : "div", h("dt", name), h("dd", isLong ? value(v, Infinity) : text(argument(name, v)) || '""'), sources(item.sources[name] ?? []));
  }))),
];

/** A line for each origin of a value's parts. What nobody gave, or only a tool's prose holds, stands out. */
function sources(places) {
  const parts = [...Map.groupBy(places, (place) => place.part)].map(([part, found]) => ({ part, ...origin(found) }));
  const lines = [...Map.groupBy(parts, (each) => each.line).values()].sort((a, b) => Boolean(b[0].tone) - Boolean(a[0].tone));
  return [
    lines.slice(0, MOST_SOURCES).map((alike) => h(`dd.source.${alike[0].tone}`, alike[0].part && `${some(alike.map((each) => each.part))}: `, alike[0].line)),
    lines.length > MOST_SOURCES && h("dd.source", `and ${lines.length - MOST_SOURCES} more`),
  ];
}

function origin(places) {
  const isProse = (place) => place.where === "read" && !place.whole && !place.stated;
  const solid = places.filter((place) => place.where !== "nowhere" && !isProse(place)), prose = places.filter(isProse);
  if (solid.length) return { tone: "", line: `from ${some(solid.map(placeName))}` };
  return prose.length ? { tone: "warn", line: `only in a tool's text: ${some(prose.map(placeName))}` }
    : { tone: "bad", line: "from nowhere: not said, not read" };
}

function some(names) {
  const all = [...new Set(names)];
  return all.slice(0, 3).join(", ") + (all.length > 3 ? ` and ${all.length - 3} more` : "");
}

function placeName({ where, tool, field, stated, by }) {
  if (where === "user") return "the customer's words";
  if (where === "approver") return `an edit by ${by}`;
  if (stated) return `the one sum in ${tool}'s text`;
  return [where === "caller" ? "the caller" : tool, field].filter(Boolean).join(" › ");
}

const approvers = ({ kind, role, approvals, approved_by }) =>
  box("", kind === "in_doubt" ? "Who must settle it" : "Who must approve",
    h("p", approvals > 1 ? `${approvals} different people` : "One person", role && [" with the role ", h("b", role)], "."),
    approvals > 1 && h("p.muted", approved_by.length ? `${approved_by.length} of ${approvals} so far: ${approved_by.join(", ")}.` : "Nobody has yet."));

const total = ({ used, held = 0, adds }) => Number(used) + Number(held) + Number(adds);
export const isOver = (use) => total(use) > Number(use.limit);

/** The figures that an item keeps are those of when it was asked, and then it `isPast`. */
function allowance(use, isPast) {
  const { name, limit, used, held = 0, adds, per } = use, whole = Math.max(total(use), Number(limit)) || 1;
  const shares = { "--used": used / whole, "--held": held / whole, "--adds": adds / whole, "--limit": limit / whole };
  return box(isOver(use) ? ".over" : "", `Allowance: ${name}`,
    h(".meter", { "aria-hidden": "true", ...shares }, h("i"), h("i.held"), h("i.adds")),
    h("p", isPast && "When this was asked: ", h("b", amount(used)), ` of ${amount(limit)} used`, per && ` in ${roughly(per)}`,
      Number(held) > 0 && [", and ", h("b", amount(held)), " more in writes that are approved or frozen"],
      ". This adds ", h("b", amount(adds)), "."));
}

const request = ({ item, said, caller, files }) =>
  h("section",
    h(".line", h("h3", "The request"), caller != null && h("span.muted.caller", callerText(caller)),
      h("a.end", { href: `#/${runPath(item.run_id)}` }, "Open the run")),
    said.filter((each) => !each.is_since).map((each) => h("blockquote", each.question && h("p.muted", each.question), value(each.text))),
    attachments(item.run_id, files));

// A worker that only passes on its tool's words adds nothing to read.
const isNews = (each, n, all) =>
  !(each.kind === "report" && each.outcome === "ok" && all[n - 1]?.agent === each.agent && text(all[n - 1].result) === text(each.result));

function finding({ agent, tool, args, outcome, writes, result }) {
  const mark = outcome !== "ok" ? words(outcome) : writes && "Already written";
  return h("li",
    h(".line", h("b", agent), tool ? h("code", callText(tool, args).slice(0, 300)) : h("span.muted", "reported"), mark && h("span.badge.paused", mark)),
    value(result, 320));
}

// Allowances have lines of their own. Whatever else an item asks about is only in its reason.
const isAllowancesAlone = ({ allowances, concerns }) => allowances.length > 0 && concerns.length <= allowances.length;
