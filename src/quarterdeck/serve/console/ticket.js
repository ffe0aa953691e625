// The box to type a ticket in, and the samples that the server offers.

import { newKey, parseTyped, post, recordOrText, runPath } from "./lib/api.js";
import { button, field, fill, form, h } from "./lib/dom.js";
import { callerText, isRecord, text } from "./lib/format.js";

export function ticketPage({ me }) {
  const { samples, senders, samples_only } = me.ticket_box;

  // The same ticket from the same visit keeps its key, so sending it twice starts one run.
  const keys = new Map();
  async function send(input, caller) {
    const body = { input, caller: me.caller == null ? caller : null }, same = JSON.stringify(body);
    if (!keys.has(same)) keys.set(same, newKey());
    location.hash = `#/${runPath((await post("runs", body, keys.get(same))).run_id)}`;
  }

  const offer = (sample, n) =>
    h("button.card.sample", { value: n }, h("span", sample.text), sample.caller != null && h("small", `From ${sender(sample.caller)}`));
  const element = h(".ticket",
    h("h1", "New ticket"),
    !samples_only && box(me, senders, send),
    samples.length > 0 && [
      h("p.muted", samples_only ? "Choose a ticket to send." : "Or send one of these."),
      form("", ({ value: n }) => send(samples[n].text, samples[n].caller), h(".samples", samples.map(offer))),
      samples_only && h("p.muted", "Only these were recorded. Each runs once, and an edited refund is paid but gets no reply. ",
        "To type your own, start the demo without ", h("code", "--recorded"), "."),
    ]);
  return { element };
}

const sender = (caller) => (isRecord(caller) ? text(Object.values(caller)[0] ?? "") : text(caller));

function box(me, senders, send) {
  const input = h("textarea", { required: true, rows: 4, "data-first": true });
  const callers = senders.map((each) => each.caller), about = h("small", senders[0]?.about);
  const onchange = () => fill(about, senders[from.selectedIndex].about);
  const from = callers.length ? h("select", { onchange }, callers.map((caller) => h("option", sender(caller))))
    : h("input.code", { placeholder: '{"email": "ada@example.com"}', autocomplete: "off", spellcheck: "false" });
  const caller = () => (callers.length ? callers[from.selectedIndex] : from.value.trim() ? readCaller(from.value) : null);
  return form(".card", async () => send(recordOrText(input.value), caller()),
    field("Ticket", input),
    me.caller != null ? h("p.muted", `It acts for ${callerText(me.caller)}.`)
      : callers.length ? [field("From", from), about] : field("Caller", from, "optional JSON: whom the run acts for"),
    h(".buttons", button(".primary", "Send the ticket")));
}

function readCaller(typed) {
  try {
    return parseTyped(typed);
  } catch {
    throw new Error("The caller is not valid JSON. Text needs double quotes.");
  }
}
