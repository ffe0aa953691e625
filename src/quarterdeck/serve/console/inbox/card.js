// One pending item: the exact call, why it waits, what led to it, and the buttons that settle it.

import { get, jsonOrText, post, runPath, tell } from "../lib/api.js";
import { button, exactly, field, fill, form, h, toast } from "../lib/dom.js";
import { badge, callText, callerText, text, value, when, words } from "../lib/format.js";

// A card's buttons wake a moment after it appears or moves, so a double click cannot decide the next item.
const WAKES_AFTER_MS = 500;
const DECIDED = {
  approve: "Approved", reject: "Rejected", answer: "Answered",
  happened: "Marked as having happened", not_happened: "Marked as not having happened",
};

export function caseCard(found, me, { withRun }) {
  const { item } = found, actions = h("fieldset.actions");
  let isSettling = false;

  async function decide(verb, body, said) {
    isSettling = true;
    try {
      await post(`pending/${item.id}/${verb}`, body);
    } catch (error) {
      isSettling = false;
      if (error.status === 409) await card.recheck();
      throw error;
    }
    fill(actions, h("p.settled", said));
    toast(said);
    tell("decided", item.id);
  }

  const show = (content) => {
    fill(actions, content);
    actions.querySelector("input, textarea, select")?.focus();
  };
  const controls = { approval, in_doubt: resolution, question: answer }[item.kind];
  if (!found.open) fill(actions, settled(found));
  else if (!me.can("approve")) fill(actions, h("p.muted", "Deciding needs a token with the role approve."));
  else fill(actions, controls(found, decide, show));

  const card = h(`article.card.case.${item.kind}`,
    h(".top",
      h(".line", badge(item.kind), h("span.muted", item.path.join(" › ")), h("span.muted.end", "asked ", when(item.created_at),
        item.expires_at && [", expires ", when(item.expires_at)])),
      item.tool ? call(found) : h("h2.question", item.reason),
      item.tool && h(".reasons",
        reason(".why", item.kind === "in_doubt" ? "Why it is in doubt" : "Why you are asked", item.reason),
        item.idempotency_key && reason("", "Look for this idempotency key", h("code", item.idempotency_key)),
        item.sign_off && reason("", "The supervisor's reason", item.sign_off)),
      withRun && request(found),
      withRun && found.evidence.length > 0 && h("section", h("h3", "Evidence"), h("ol.evidence", found.evidence.filter(isNews).map(finding))),
      !withRun && found.evidence.filter((each) => each.kind === "late_result").map((each) => h("ol.evidence", finding(each)))),
    actions);

  card.doze = () => {
    actions.disabled = true;
    setTimeout(() => (actions.disabled = false), WAKES_AFTER_MS);
  };
  card.doze();

  let isOpen = found.open;
  card.recheck = async () => {
    if (!isOpen || isSettling) return;
    const now = await get(`pending/${item.id}`);
    if (!(isOpen = now.open)) fill(actions, settled(now));
  };
  return card;
}

// Arguments are never cut short: they are what is being approved.
const call = ({ item, description }) => [
  h("h2.tool", item.tool, description && h("small", description.split("\n")[0])),
  exactly(h("dl.arguments", Object.entries(item.args).map(([name, v]) =>
    text(v).length > 40 ? h(".long", h("dt", name), h("dd", value(v, Infinity)))
      : h("div", h("dt", name), h("dd", text(v) || '""'))))),
];

const reason = (kind, title, body) => h(`.reason${kind}`, h("h3", title), body instanceof Node ? body : value(body));

const request = ({ item, input, caller }) =>
  h("section",
    h(".line", h("h3", "The request"), caller != null && h("span.muted.caller", callerText(caller)),
      h("a.end", { href: `#/${runPath(item.run_id)}` }, "Open the run")),
    h("blockquote", value(input)));

// A worker that only passes on its tool's words adds nothing to read.
const isNews = (each, n, all) =>
  !(each.kind === "report" && each.outcome === "ok" && all[n - 1]?.agent === each.agent && text(all[n - 1].result) === text(each.result));

function finding({ kind, agent, tool, args, outcome, writes, result }) {
  const mark = kind === "late_result" ? `Came back late: ${words(outcome)}` : outcome !== "ok" ? words(outcome) : writes && "Already written";
  return h("li",
    h(".line", h("b", agent), tool ? h("code", callText(tool, args).slice(0, 300)) : h("span.muted", "reported"),
      mark && h("span.badge.paused", mark)),
    value(result, 320));
}

function settled({ decision, item }) {
  const expired = item.expires_at && item.expires_at < Date.now() / 1000;
  if (!decision) return h("p.settled", expired ? "This request has expired." : "This is no longer needed: its run has moved on.");
  const edit = decision.args && `, with ${callerText(decision.args)}`;
  return h("p.settled", `${DECIDED[decision.action]} by ${decision.by}`, edit, ".");
}

function approval(found, decide, show) {
  const { tool, args } = found.item;
  const back = () => button("", "Back", () => {
    show(choices());
    document.getElementById("page").focus({ preventScroll: true });
  }, "Esc");

  const choices = () => form("", () => decide("approve", {}, `Approved ${tool}.`),
    h(".buttons",
      button(".primary", "Approve", null, "a"),
      Object.keys(args).length > 0 && button("", "Edit", () => show(edit()), "e"),
      button(".danger", "Reject", () => show(reject()), "r")));

  function edit() {
    const editors = Object.entries(args).map(([name, v]) => editor(name, v, found.parameters));
    const send = () => {
      const changes = Object.fromEntries(editors.flatMap((each) => each.change()));
      return decide("approve", { args: changes }, `Approved ${tool}${Object.keys(changes).length ? `, with ${callerText(changes)}` : ""}.`);
    };
    return form("", send, h(".fields", editors.map((each) => each.element)),
      h(".buttons", button(".primary", "Approve as edited"), back(), h("small", "The policy checks your edit before it runs.")));
  }

  function reject() {
    const why = h("input", { maxlength: 2000, autocomplete: "off" });
    return form("", () => decide("reject", { reason: why.value }, `Rejected ${tool}.`),
      field("Reason", why, "optional; the agent is told"),
      h(".buttons", button(".primary.danger", "Reject this call"), back()));
  }

  return choices();
}

function editor(name, was, parameters) {
  let schema = parameters?.properties?.[name] ?? {};
  schema = parameters?.$defs?.[schema.$ref?.split("/").pop()] ?? schema;
  const options = schema.enum ?? (typeof was === "boolean" ? [true, false] : null);
  const start = text(was, 2);
  const control = options ? h("select", options.map((option) => h("option", text(option))))
    : h(start.length > 60 || start.includes("\n") ? "textarea" : "input", { autocomplete: "off", spellcheck: "false" });
  control.value = start;
  control.rows = Math.min(start.split("\n").length + 1, 6);
  const untouched = control.value; // as the control holds it, which may differ in its line ends
  const takesText = [schema, ...(schema.anyOf ?? [])].some((each) => each.type === "string");
  const read = () => (typeof was === "string" || (takesText && control.value !== "null") ? control.value : jsonOrText(control.value));
  return {
    element: field(name, control, start.length <= 40 && `was ${start}`),
    change: () => (control.value === untouched ? [] : [[name, read()]]),
  };
}

function resolution({ item }, decide, show) {
  const back = () => button("", "Back", () => show(choices()), "Esc");
  const choices = () => [
    h("p", "Check the system that it writes to. This run writes nothing more until you say."),
    h(".buttons", button("", "It happened", () => show(happened())), button("", "It did not happen", () => show(didNot()))),
  ];

  function happened() {
    const result = h("input", { autocomplete: "off" });
    const send = () => decide("resolve", { happened: true, result: jsonOrText(result.value) }, `Recorded that ${item.tool} happened.`);
    return form("", send, field("What it returned", result, "optional, such as a receipt number"),
      h(".buttons", button(".primary", "Record that it happened"), back()));
  }

  function didNot() {
    const retry = h("input", { type: "checkbox", checked: true });
    const send = () => decide("resolve", { happened: false, retry: retry.checked }, `Recorded that ${item.tool} did not happen.`);
    return form("", send, h("label.check", retry, "Try it again, through the policy"),
      h(".buttons", button(".primary", "Record that it did not happen"), back()));
  }

  return choices();
}

function answer(_, decide) {
  const reply = h("textarea", { required: true, rows: 2 });
  return form("", () => decide("answer", { text: reply.value }, "Answered."),
    field("Your answer", reply), h(".buttons", button(".primary", "Send the answer")));
}
