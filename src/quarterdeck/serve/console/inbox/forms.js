// The controls that settle each kind of item. Only a `deliberate` button sends a decision, and never a field.

import { itemPath, jsonOrText, post, recordOrText } from "../lib/api.js";
import { button, exactly, field, fill, form, h, toast } from "../lib/dom.js";
import { argument, text } from "../lib/format.js";
import { deliberate, doze } from "../lib/keys.js";

/** `card` has the `item`, its `element`, the tool's `parameters()` once they are known, and `decide`. */
export function controlsFor(card) {
  const place = h("div");
  const show = (content) => {
    fill(place, content);
    const first = ["input[name*=amount i]", "input:not([type=checkbox]), textarea, select", "form .deliberate"]
      .map((selector) => place.querySelector(selector)).find(Boolean);
    (first ?? card.element).focus({ preventScroll: true });
    first?.form?.scrollIntoView({ block: "nearest" });
    if (first?.name) first.select?.();
  };
  const choices = { approval, confirmation, in_doubt: resolution, question: answer, failed_write: closing, overruled: closing }[card.item.kind];
  const steps = { ...card, show, back: () => button("", "Back", () => show(choices(steps)), "Esc") };
  fill(place, choices(steps));
  return place;
}

const approval = (card) =>
  h(".buttons",
    deliberate("Approve", () => card.decide("approve", {}), { key: "a" }),
    Object.keys(card.item.args).length > 0 && button("", "Edit", () => card.show(edit(card)), "e"),
    button(".danger", "Reject", () => card.show(rejection(card, "Reject this call")), "r"));

const confirmation = (card) =>
  h(".buttons",
    deliberate("Confirm for the customer", () => card.decide("approve", {}), { key: "a" }),
    button(".danger", "Decline", () => card.show(rejection(card, "Decline this call")), "r"));

function rejection(card, label) {
  const why = h("input", { maxlength: 2000, autocomplete: "off", "data-key": "r" });
  const send = () => card.decide("reject", { reason: why.value.trim() });
  return statement(field("Reason", why, "optional; the agent is told"), deliberate(label, send, { refuses: true }), card.back(), enterTwice());
}

function edit(card) {
  const editors = Object.entries(card.item.args).map(([name, was]) => editor(name, was, card.parameters));
  const changes = () => Object.fromEntries(editors.flatMap((each) => each.change()));
  const verdict = h(".verdict", { role: "status" });
  let checked; // the policy's word on the fields as they stand

  /** Ask the policy. True if the edit can be approved, and is still what the form holds. */
  async function check() {
    const args = changes(), asked = JSON.stringify(args);
    if (!Object.keys(args).length) throw new Error("Nothing was changed. Go back to approve the call as it is.");
    const said = await post(`${itemPath(card.item.id)}/check`, { args });
    if (JSON.stringify(changes()) !== asked) return false;
    if (said.action === "deny") throw new Error(`The policy refuses this edit: ${said.reason}`);
    checked = said;
    const changed = Object.entries(args).map(([name, now]) => exactly(h("p", `${name}: `, h("s", text(argument(name, card.item.args[name]))), " → ", h("b", text(now)))));
    fill(verdict, changed, warnings(said).length ? warnings(said) : h("p.muted", "The policy accepts this edit."));
    verdict.scrollIntoView({ block: "nearest" });
    return element.checkVisibility();
  }

  const approve = deliberate("Approve as edited", () => element.attempt(async () => {
    const wasShown = Boolean(checked);
    if (!wasShown && !(await check())) return element.checkVisibility() || toast("The edit was not approved, because you left it while it was checked.", "bad");
    if (warnings(checked).length && !wasShown) return doze(element);
    card.decide("approve", { args: changes(), ...(checked.is_new && { reason: checked.reason }) });
  }));

  // Enter in a field only checks, and moves to the button.
  const element = form("", async () => {
    const from = document.activeElement;
    if (!(await check()) || document.activeElement !== from) return;
    approve.doze();
    approve.focus();
  }, h(".fields", editors.map((each) => each.element)), verdict,
  h(".buttons", approve, card.back(), h("small.keyed", "Enter checks the edit, and Enter again approves it.")));
  element.addEventListener("input", () => {
    checked = null;
    fill(verdict);
  });
  return element;
}

/** What must be read before an edit is approved. */
const warnings = ({ action, reason, is_new, asks_again }) => [
  action === "unknown" && h("p", `The policy could not be asked now (${reason}). It is asked before the call runs.`),
  is_new && h("p", h("b", "For the edited call, the policy's reason is: "), reason),
  asks_again && h("p", `It will be asked again, because ${asks_again}.`),
].filter(Boolean);

function editor(name, was, parameters) {
  const schema = () => {
    const own = parameters()?.properties?.[name] ?? {};
    return parameters()?.$defs?.[own.$ref?.split("/").pop()] ?? own;
  };
  const options = schema().enum ?? (typeof was === "boolean" ? [true, false] : null);
  const start = text(argument(name, was), 2);
  const control = options ? h("select", options.map((option) => h("option", text(option))))
    : h(start.length > 60 || start.includes("\n") ? "textarea" : "input", { name, autocomplete: "off", spellcheck: "false" });
  control.value = start;
  control.rows = Math.min(start.split("\n").length + 1, 6);
  const untouched = control.value; // as the control holds it, which may differ in its line ends
  const takesText = () => [schema(), ...(schema().anyOf ?? [])].some((each) => each.type === "string");
  const read = () => (typeof was === "string" || (takesText() && control.value !== "null") ? control.value : jsonOrText(control.value));
  return {
    element: field(name, control, start.length <= 40 && `was ${start}`),
    change: () => (control.value === untouched ? [] : [[name, read()]]),
  };
}

const resolution = (card) => [
  h("p", "Check the system that it writes to. This run writes nothing more until you say."),
  h(".buttons",
    button("", "It happened", () => card.show(happened(card)), "y"),
    button("", "It did not happen", () => card.show(didNotHappen(card)), "n")),
];

const closing = (card) => [
  h("p", card.item.kind === "failed_write" ? "Nothing tries it again. Put it right with the customer, then close this."
    : "It may have been made twice. Put that right, then close this."),
  h(".buttons", deliberate("Mark as dealt with", () => card.decide("resolve", {}), { key: "d" })),
];

/** A form in which Enter moves to the button, and does not press it. */
function statement(control, record, ...beside) {
  return form("", () => {
    record.doze();
    record.focus();
  }, control, h(".buttons", record, beside));
}

const enterTwice = (...first) => h("small.keyed", first, "Enter moves to the button, and Enter again presses it.");

function happened(card) {
  const receipt = h("input", { autocomplete: "off" });
  const send = () => card.decide("resolve", { happened: true, result: recordOrText(receipt.value.trim()) || null }, "happened");
  return statement(field("What it returned", receipt, "optional, such as a receipt number"), deliberate("Record that it happened", send), card.back());
}

function didNotHappen(card) {
  const retry = h("input", { type: "checkbox", checked: true });
  const send = () => card.decide("resolve", { happened: false, retry: retry.checked }, "not_happened");
  return statement(h("label.check", retry, "Try it again, through the policy"), deliberate("Record that it did not happen", send), card.back());
}

function answer(card) {
  const reply = h("textarea", { required: true, rows: 2, "data-key": "a" });
  const send = () => element.attempt(() => {
    if (!reply.value.trim()) throw new Error("The answer is empty.");
    card.decide("answer", { text: reply.value });
  });
  const element = statement(field("Your answer", reply), deliberate("Send the answer", send), enterTwice(h("kbd", "a"), " to type. Ctrl+"));
  return element;
}
