// A run's events as rows: who acted, and why.

import { fill, h, visible } from "../lib/dom.js";
import { STATUSES, callText, callerText, count, dollars, duration, value, words } from "../lib/format.js";

const VERDICTS = { allow: ["good", "allowed"], ask: ["warn", "asks a person about"], deny: ["bad", "denied"] };
const SIGN_OFFS = { ...VERDICTS, allow: ["good", "signed off"], deny: ["bad", "did not sign off"] };
const DECISIONS = {
  approve: ["good", "approved"], reject: ["bad", "rejected"], answer: ["good", "answered"],
  happened: ["good", "confirmed that it happened:"], not_happened: ["warn", "found that it did not happen:"],
};
const WAITS = { approval: "waits for approval of", in_doubt: "cannot tell the outcome of", question: "asks a person" };
const code = (text) => text && h("code", text.length > 400 ? `${text.slice(0, 400)}…` : text);

// Each gives a row's tone, its headline after the author's name, and its body.
const ROWS = {
  delegation: (d) => ["lead", ["delegates to ", h("b", d.worker)], [why(d.reason), task(d.task)]],
  handoff: (d) => ["lead", ["hands over to ", h("b", d.to)], why(d.reason)],
  report: (d) => ("error" in d ? ["bad", "could not finish", value(d.error)] : ["lead", "reports", value(d.output)]),
  tool_request: (d) => ["", [d.writes ? "proposes " : "calls ", code(callText(d.tool, d.args))]],
  verdict: (d) => [VERDICTS[d.action][0], [`${VERDICTS[d.action][1]} `, code(d.tool)], value(d.reason)],
  sign_off: (d) => [SIGN_OFFS[d.action][0], [`${SIGN_OFFS[d.action][1]} `, code(d.tool)], value(d.reason)],
  pending: (d) => ["warn", [`${WAITS[d.kind]} `, code(d.tool)], d.kind !== "approval" && value(d.reason)],
  decision: (d) => [DECISIONS[d.action][0], [`${DECISIONS[d.action][1]} `, code(d.tool), d.args && `, with ${callerText(d.args)}`],
    value(d.reason ?? d.text ?? d.result)],
  intent: (d) => ["good", ["writes ", code(callText(d.tool, d.args))]],
  intent_withdrawn: (d) => ["warn", ["stopped before writing ", code(d.tool)]],
  tool_result: (d) => [d.outcome === "ok" ? "" : "bad", [code(d.tool), `: ${words(d.outcome)}`], outcome(d)],
  late_result: (d) => ["warn", [code(d.tool), ` came back late: ${words(d.outcome)}`], outcome(d)],
  invalid: (d) => ["bad", "gave a reply that was not accepted", value(d.error)],
  timeout: (d) => ["bad", `timed out after ${duration(d.seconds)}`],
  step: (d) => ["error" in d ? "bad" : "quiet", ["ran ", code(d.name)], value(d.error ?? d.result, 160)],
  not_done: (d) => ["bad", ["left undone: ", code(d.subject)], value(d.detail)],
  escalation: (d) => ["warn", "escalates", value(d.reason)],
  cancel: () => ["bad", "cancelled the run"],
};

const why = (reason) => reason && h("p.because", reason);

// A task opens with what the supervisor shares. That is shown above already, so it is folded away.
function task(given) {
  const shared = typeof given === "string" && given.match(/^(?:<data from="[^"]*">\n[^]*?\n<\/data>\n?)+/)?.[0];
  if (!shared) return value(given, 240);
  const sources = new Set([...shared.matchAll(/^<data from="([^"]*)">$/gm)]
    .map(([, source]) => (source === "user" ? "the request" : `${source}'s report`)));
  return [value(given.slice(shared.length), 240),
    h("details.shared", h("summary", `Sent with ${[...sources].join(", ")}`), value(shared, 4000))];
}

const outcome = (d) => [d.note && h("p.because", d.note), value(d.error ?? d.result)];

export function timeline() {
  const list = h("ol.timeline"), route = h("ol.route", { "aria-label": "Path through the team" });
  const calls = new Map(), thinking = new Map(), asked = new Set();
  let began, lastVerdict;

  function row(event, who, tone, headline, body) {
    const depth = ["decision", "cancel"].includes(event.kind) ? 0 : Math.min(event.path.length - 1, 3);
    const at = h("time", { title: new Date(event.time * 1000).toLocaleString() }, `+${duration(event.time - began)}`);
    const element = h(`li.${tone}`, { "--depth": depth }, h(".line", h("span.what", who && h("b", who), " ", headline), at), h(".body", body));
    list.append(element);
    return element;
  }

  function visit(name, isPerson) {
    if (route.lastChild?.agent === name) return;
    route.append(Object.assign(h(isPerson ? "li.person" : "li", h("span", name)), { agent: name }));
  }

  function settleModelCall(event) {
    const { key, data, time, agent } = event;
    const { element, since } = thinking.get(key) ?? { element: row(event, agent, "quiet"), since: time };
    thinking.delete(key);
    const facts = [data.model, count(data.input_tokens + data.output_tokens, "token") + (data.estimated ? " (estimated)" : ""),
      Number(data.cost) > 0 && dollars(data.cost), duration(time - since)];
    element.className = data.error ? "bad" : "quiet";
    fill(element.querySelector(".what"), h("b", agent), data.error ? " got no reply · " : " thought · ", facts.filter(Boolean).join(" · "));
    // A reply without calls is shown by the report or ending that follows it.
    fill(element.querySelector(".body"), value(data.error ?? (data.calls && data.text)));
  }

  function stopThinking() {
    for (const { element } of thinking.values()) element.remove();
    thinking.clear();
  }

  function add(event) {
    const { kind, key, data, agent } = event;
    if (kind === "message") {
      began = event.time;
      visit(agent);
      row(event, "", "said", [h("b", "Request"), data.caller != null && h("span.muted", ` ${callerText(data.caller)}`)], value(data.input));
    } else if (kind === "text") {
      thinking.get(key)?.element.querySelector(".text").append(visible(data.text));
    } else if (kind === "model_request") {
      visit(agent);
      thinking.set(key, { element: row(event, agent, "quiet.busy", "is thinking…", h(".text")), since: event.time });
    } else if (kind === "model_reply" || kind === "model_error") {
      settleModelCall(event);
    } else if (kind === "resumed") {
      stopThinking();
    } else if (kind === "ending") {
      stopThinking();
      if (data.status === "completed") row(event, "Answer", "said.good", "", value(data.output, 4000));
      else if (data.status === "queued") row(event, "Interrupted", "warn", "and put back in the queue");
      else if (data.status !== "paused") row(event, STATUSES[data.status], "said.bad", "", value(data.reason));
    } else if (kind === "tool_result" && data.outcome === "ok" && calls.has(key)) {
      calls.get(key).querySelector(".body").append(h(".result", outcome(data)));
    } else if (kind === "verdict" && lastVerdict === JSON.stringify([key, data])) {
      // the second check, just before the write, said the same
    } else if (kind === "verdict" && data.action === "ask" && asked.has(key)) {
      // The approval covers this, unless a row that waits comes next.
      lastVerdict = JSON.stringify([key, data]);
      row(event, "Policy", "", ["checks ", code(data.tool), " again"], value(data.reason));
    } else {
      if (kind === "pending") asked.add(key);
      if (kind === "verdict") lastVerdict = JSON.stringify([key, data]);
      if (kind === "decision") visit(agent, true);
      else if (kind !== "cancel") visit(agent);
      const element = row(event, kind === "verdict" ? "Policy" : agent, ...(ROWS[kind]?.(data) ?? ["quiet", words(kind)]));
      if (kind === "tool_request" || kind === "intent") calls.set(key, element);
      if (kind === "delegation" || kind === "handoff") visit(data.worker ?? data.to);
    }
  }

  return { list, route, add };
}
