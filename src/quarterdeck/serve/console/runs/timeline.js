// The words for the rows of a run's timeline. The server says which rows there are.

import { button, fill, h, visible } from "../lib/dom.js";
import { STATUSES, attachments, callText, callerText, count, dollars, duration, value, words } from "../lib/format.js";
import { OUTCOMES, said } from "../lib/ledger.js";

const VERDICTS = {
  allow: ["good", "allowed"], confirm: ["warn", "wants the customer to confirm"], ask: ["warn", "asks a person about"], deny: ["bad", "denied"],
};
const SIGN_OFFS = { ...VERDICTS, allow: ["good", "signed off"], deny: ["bad", "did not sign off"] };
const DECISIONS = {
  approve: ["good", "approved"], reject: ["bad", "rejected"], answer: ["good", "answered"],
  happened: ["good", "confirmed that it happened:"], not_happened: ["warn", "found that it did not happen:"],
};
const WAITS = {
  approval: "waits for approval of", confirmation: "waits for the customer to confirm", in_doubt: "cannot tell the outcome of", question: "asks a person",
};

const code = (text) => text && h("code", text.length > 400 ? `${text.slice(0, 400)}…` : text);
const why = (reason) => reason && h("p.because", reason);
const outcome = (d) => [why(d.note), value(d.error ?? d.result)];
const returned = (d) => d.returned && h(".result", outcome(d.returned));
const charge = (d) =>
  [d.model, count(d.input_tokens + d.output_tokens, "token") + (d.estimated ? " (estimated)" : ""), Number(d.cost) > 0 && dollars(d.cost),
    d.seconds != null && duration(d.seconds)].filter(Boolean).join(" · ");

// Each gives a row's tone, its headline after the author's name, its body, and the name if it is not the author's.
const ROWS = {
  message: (d, runId) => ["said", d.caller != null && h("span.muted", callerText(d.caller)),
    [value(d.input), attachments(runId, d.files), d.imported > 0 && h("p.muted", `With ${count(d.imported, "imported step")}`)], "Request"],
  thinking: () => ["quiet.busy", "is thinking…", h(".text.live")],
  thought: (d) => [d.error ? "bad" : "quiet", `${d.error ? "got no reply" : "thought"} · ${charge(d)}`, value(d.error ?? d.text)],
  lost: (d) => ["warn", `lost a model call when its process stopped · ${charge(d)}`, h("p.muted", "It is charged all that it could have spent.")],
  resumed: (d) => [d.after === "paused" ? "quiet" : "lead", [d.message && `message ${d.message} `, RESUMES[d.after]],
    d.limits && `With ${callerText(d.limits)}`, "Resumed"],
  delegation: (d) => ["lead", ["delegates to ", h("b", d.worker)], [why(d.reason), task(d.task)]],
  handoff: (d) => ["lead", ["hands over to ", h("b", d.to)], why(d.reason)],
  report: (d) => ("error" in d ? ["bad", "could not finish", value(d.error)] : ["lead", "reports", value(d.output)]),
  tool_request: (d) => ["", [d.writes ? "proposes " : "calls ", code(callText(d.tool, d.args))], returned(d)],
  verdict: (d) => [VERDICTS[d.action][0], [`${VERDICTS[d.action][1]} `, code(d.tool)], value(d.reason), "Policy"],
  recheck: (d) => ["", ["checks ", code(d.tool), " again"], value(d.reason), "Policy"],
  asked: (d) => [d.yes ? "good" : "warn", `${d.error ? "may not have asked" : d.yes ? "asked" : "did not ask"} ${d.phrase}`, value(d.error), "The customer"],
  sign_off: (d) => [SIGN_OFFS[d.action][0], [`${SIGN_OFFS[d.action][1]} `, code(d.tool)], value(d.reason)],
  pending: (d) => ["warn", [`${WAITS[d.kind]} `, code(d.tool)], [d.kind !== "approval" && value(d.reason), why(d.note)]],
  endorsement: (d) => ["good", ["approved ", code(d.tool), ", which needs another approver"]],
  decision: (d) => [DECISIONS[d.action][0], [`${DECISIONS[d.action][1]} `, code(d.tool), d.args && `, with ${callerText(d.args)}`],
    value(d.reason ?? d.text ?? d.result)],
  intent: (d) => [d.returned?.accepted ? "warn" : "good",
    ["writes ", code(callText(d.tool, d.args)), d.returned?.accepted && ", which is accepted and not final", d.version && h("span.muted", ` · version ${d.version}`)],
    returned(d)],
  settled: (d) => [{ ok: "good", not_done: "bad" }[d.outcome] ?? "",
    [d.change ? [`${said(d.change)}: `, code(d.tool)] : ["has the last word on ", code(d.tool)], d.outcome && ` is now ${OUTCOMES[d.outcome].toLowerCase()}`],
    [why(d.change?.reason ?? d.reason), value(d.result)]],
  frozen: (d) => ["warn", [code(d.tool), ` waits for a freeze by ${d.by} to be lifted`], value(d.reason), ""],
  withdrawal: (d) => ["warn", ["withdrew ", code(d.tool)]],
  intent_withdrawn: (d) => ["warn", ["stopped before writing ", code(d.tool)]],
  tool_result: (d) => [d.outcome === "ok" ? "" : "bad", [code(d.tool), `: ${words(d.outcome)}`], outcome(d)],
  late_result: (d) => ["warn", [code(d.tool), ` came back late: ${words(d.outcome)}`], outcome(d)],
  invalid: (d) => ["bad", "gave a reply that was not accepted", value(d.error)],
  timeout: (d) => ["bad", d.seconds ? `timed out after ${duration(d.seconds)}` : "timed out"],
  step: (d) => ["error" in d ? "bad" : "quiet", ["ran ", code(d.name)], value(d.error ?? d.result, 160)],
  not_done: (d) => ["bad", ["left undone: ", code(d.subject)], value(d.detail)],
  claimed: (d) => [d.unsupported ? "bad" : d.receipt || d.error ? "warn" : "quiet",
    [d.yes ? "claims a" : d.error || d.receipt ? "may claim a" : "claims no", " write that was not made", d.receipt && ", and gets a receipt"],
    value(d.error ?? d.wording_error), "The answer"],
  escalation: (d) => ["warn", "escalates", value(d.reason)],
  cancel: () => ["bad", "cancelled the run"],
  ending: (d) => (d.status === "completed" || d.answered ? ["said.good", "", value(d.output, 4000), "Answer"]
    : d.status === "queued" ? ["warn", "and put back in the queue", null, "Interrupted"] : ["said.bad", "", value(d.reason), STATUSES[d.status]]),
};
const RESUMES = {
  running: "after its process stopped", failed: "after it failed", blocked: "after it was escalated", budget_exhausted: "after it ran out of budget",
};

// A task opens with what the supervisor shares. That is shown above already, so it is folded away.
function task(given) {
  const shared = typeof given === "string" && given.match(/^(?:<data from="[^"]*">\n[^]*?\n<\/data>\n?)+/)?.[0];
  if (!shared) return value(given, 240);
  const sources = new Set([...shared.matchAll(/^<data from="([^"]*)">$/gm)]
    .map(([, source]) => (source === "user" ? "the request" : `${source}'s report`)));
  return [value(given.slice(shared.length), 240),
    h("details.shared", h("summary", `Sent with ${[...sources].join(", ")}`), value(shared, 4000))];
}

// Single quotes keep all else as text in a POSIX shell, and `--` keeps an id from being read as an option.
const quoted = (word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
const forkCommand = (runId, seq) => `quarterdeck fork MODULE:TEAM --at ${seq} ${runId.startsWith("-") ? "-- " : ""}${quoted(runId)}`;

/** Offer the command that tries the run again from this row. */
function offerFork(row, runId, seq) {
  const command = h(".fork", { hidden: true }, h("code", forkCommand(runId, seq)),
    h("small", "Put your team and its --store in place of MODULE:TEAM. It goes on from here with today's code, and no write runs."));
  const toggle = button(".link", "Fork", () => {
    command.hidden = !command.hidden;
    toggle.ariaExpanded = String(!command.hidden);
  });
  toggle.ariaExpanded = "false";
  row.querySelector("time").before(toggle);
  row.append(command);
}

export function timeline(runId) {
  const list = h("ol.timeline"), drawn = new Map(), live = new Map();

  /** Add rows, or replace those that have changed. */
  function show(rows, { mayFork = false } = {}) {
    for (const { seq, kind, key, agent, depth, time, elapsed, data } of rows) {
      const [tone, headline, body, who = agent] = ROWS[kind](data, runId);
      const at = h("time", { title: new Date(time * 1000).toLocaleString() }, `+${duration(elapsed)}`);
      const element = h(`li.${tone}`, { "--depth": Math.min(depth, 3) }, h(".line", h("span.what", h("b", who), " ", headline), at), h(".body", body));
      const isChoice = kind === "message" || kind === "thought" || (kind === "tool_request" && data.writes);
      if (mayFork && isChoice) offerFork(element, runId, seq);
      if (drawn.has(seq)) drawn.get(seq).replaceWith(element);
      else list.append(element);
      drawn.set(seq, element);
      if (kind === "thinking") fill(element.querySelector(".live"), textOf(key));
      else live.delete(key);
    }
  }

  const textOf = (key) => live.get(key) ?? live.set(key, h("span")).get(key);

  /** A piece of a model's reply, as it is written. */
  const write = (key, text) => textOf(key).append(visible(text));

  return { list, show, write };
}
